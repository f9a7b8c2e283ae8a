-- One row per period in which nothing about a polled node changed. A node that is no longer listed has none.
-- Uses: coverage, node_history
WITH polled AS (
    SELECT
        cluster, node, to_state AS state, inferred, occurred_at AS began_at, known_gpus AS gpus,
        lead(occurred_at) OVER by_time AS ended_at,
        coalesce(
            last_value(COLUMNS(['cpus', 'partitions', 'gpu_types', 'gpu_type_counts']) IGNORE NULLS) OVER by_time,
            first_value(COLUMNS(['cpus', 'partitions', 'gpu_types', 'gpu_type_counts']) IGNORE NULLS) OVER later
        )
    FROM node_history
    WINDOW
        by_time AS (PARTITION BY cluster, node ORDER BY ordinal),
        later AS (by_time ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)
)
SELECT polled.* EXCLUDE (inferred, ended_at), coalesce(ended_at, known_until) AS counted_until
FROM polled
JOIN coverage USING (cluster)
WHERE NOT inferred AND coalesce(cpus, gpus) IS NOT NULL AND began_at < counted_until
