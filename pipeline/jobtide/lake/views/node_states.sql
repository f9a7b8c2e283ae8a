-- One row per period of a node in one state. Logs have no GPU count or partitions, so those of the nearest poll are used.
-- Uses: coverage, node_history
WITH reports AS (
    SELECT *, (to_state, inferred, if(to_state = 'UP', known_gpus, NULL)) AS condition,
        condition IS DISTINCT FROM lag(condition) OVER (PARTITION BY cluster, node ORDER BY ordinal) AS is_change
    FROM node_history
), periods AS (
    SELECT
        cluster, node, to_state AS state, inferred, period_number, min(occurred_at) AS began_at,
        arg_min(known_gpus, ordinal) AS gpus,
        arg_max(COLUMNS(['reason', 'planned', 'cpus', 'memory_bytes', 'gpu_types', 'partitions']), ordinal),
        list(reason ORDER BY ordinal) FILTER (reason IS NOT NULL) AS all_reasons
    FROM (SELECT *, countif(is_change) OVER (PARTITION BY cluster, node ORDER BY ordinal) AS period_number FROM reports)
    GROUP BY cluster, node, to_state, inferred, period_number
)
SELECT
    cluster, node, state, reason, gpus, began_at,
    lead(began_at) OVER by_time AS ended_at,
    if(inferred, began_at, coalesce(ended_at, known_until)) AS counted_until,
    list_filter(all_reasons, lambda item, ordinal: list_position(all_reasons, item) = ordinal) AS reasons,
    planned, inferred, cpus, memory_bytes, gpu_types,
    coalesce(
        last_value(partitions IGNORE NULLS) OVER by_time,
        first_value(partitions IGNORE NULLS) OVER (by_time ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)
    ) AS partitions
FROM periods
JOIN coverage USING (cluster)
WINDOW by_time AS (PARTITION BY cluster, node ORDER BY period_number)
