-- Job events under the run_key that `jobs` has.
-- Uses: job_events, run_aliases
SELECT e.* REPLACE (coalesce(a.run_key, e.run_key) AS run_key)
FROM job_events e
LEFT JOIN run_aliases a ON a.provisional_key = e.run_key
