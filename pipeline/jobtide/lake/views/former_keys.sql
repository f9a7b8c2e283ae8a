-- The provisional run_keys that attempts have had, and that their earlier events still have.
-- Uses: stored_jobs
SELECT unnest(former_run_keys) AS former_key, run_key, job_id FROM stored_jobs WHERE former_run_keys IS NOT NULL
