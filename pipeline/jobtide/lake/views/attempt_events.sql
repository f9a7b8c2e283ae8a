-- The job events, with each provisional run_key replaced by the one that `jobs` uses.
-- Uses: job_events, run_aliases
SELECT e.* REPLACE (coalesce(a.run_key, e.run_key) AS run_key)
FROM job_events e
LEFT JOIN run_aliases a ON a.provisional_key = e.run_key
