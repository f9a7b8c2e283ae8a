-- The job events, with each provisional run_key replaced by the one that `jobs` uses.
-- Uses: former_keys, job_events
SELECT e.* REPLACE (coalesce(a.run_key, e.run_key) AS run_key)
FROM job_events e
LEFT JOIN former_keys a ON a.former_key = e.run_key
