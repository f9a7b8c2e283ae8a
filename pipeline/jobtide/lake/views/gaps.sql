-- One row per period in which a source was not polled, or failed.
-- Uses: source_events
WITH switches AS (
    SELECT
        cluster, scheduler, source, type, reason, occurred_at,
        lag(type) OVER by_time AS before,
        min(occurred_at) FILTER (type = 'source.recovered') OVER (
            by_time ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING
        ) AS recovered_at
    FROM source_events
    WHERE type IN ('source.failed', 'source.recovered')
    WINDOW by_time AS (PARTITION BY cluster, source ORDER BY occurred_at, type)
)
SELECT cluster, scheduler, source, coalesce(since, occurred_at) AS began_at, occurred_at AS ended_at, reason
FROM source_events
WHERE type = 'source.gap'
UNION ALL
SELECT cluster, scheduler, source, occurred_at, recovered_at, reason
FROM switches
WHERE type = 'source.failed' AND before IS DISTINCT FROM 'source.failed'
