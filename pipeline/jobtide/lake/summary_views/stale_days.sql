-- The days on which the stale jobs have events.
-- Uses: names, stale_jobs
SELECT unnest(list(DISTINCT day)) AS day FROM names SEMI JOIN stale_jobs ON stale_jobs.cluster = names.cluster AND job_id = name
