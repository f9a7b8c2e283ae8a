-- Uses: job_events
SELECT cluster, source, min(least(submitted_at, started_at, occurred_at)) AS first_at, max(reported_at) AS reported_until
FROM job_events
GROUP BY cluster, source
