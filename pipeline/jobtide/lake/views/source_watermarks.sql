-- Only the extremes of each source matter, so the lake's summary stores those of each file.
-- Uses: job_events
SELECT cluster, source, least(submitted_at, started_at, occurred_at) AS first_at, reported_at AS reported_until
FROM job_events
