-- The earliest time and the report time of each job event. The summary stores only their extremes for each file.
-- Uses: job_events
SELECT cluster, source, least(submitted_at, started_at, occurred_at) AS first_at, reported_at AS reported_until
FROM job_events
