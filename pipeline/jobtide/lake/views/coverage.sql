-- One row per cluster, with the period for which the lake has data.
-- Uses: job_sources, manager_events, node_events, source_events, worker_events
WITH extents AS (
    SELECT cluster, first_at, last_at, true AS of_jobs FROM job_sources
    UNION ALL SELECT cluster, NULL, since, false FROM source_events WHERE type = 'source.heartbeat'
    UNION ALL SELECT cluster, occurred_at, occurred_at, false FROM node_events
    UNION ALL SELECT cluster, occurred_at, occurred_at, false FROM manager_events
    UNION ALL SELECT cluster, occurred_at, occurred_at, false FROM worker_events
)
SELECT
    cluster, min(first_at) AS known_since, max(last_at) AS known_until,
    max(last_at) FILTER (of_jobs) AS jobs_known_until
FROM extents
GROUP BY cluster
