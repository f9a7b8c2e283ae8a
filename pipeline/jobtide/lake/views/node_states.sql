-- One row per spell of a node in one state. A log does not count GPUs, so the nearest poll's count stands in.
-- Uses: coverage, node_events
WITH ordered AS (
    SELECT
        *,
        row_number() OVER by_time AS place,
        coalesce(
            last_value(gpus IGNORE NULLS) OVER by_time,
            first_value(gpus IGNORE NULLS) OVER (by_time ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)
        ) AS known_gpus
    FROM node_events
    WINDOW by_time AS (
        PARTITION BY cluster, node
        ORDER BY occurred_at, type = 'node.updated', from_state NULLS FIRST, observed_at, event_id
    )
    -- Slurm may date a change from before an update that still showed the old state.
    QUALIFY coalesce(to_state = last_value(if(type <> 'node.updated', to_state, NULL) IGNORE NULLS) OVER by_time, true)
), reports AS (
    SELECT *, (to_state, inferred, if(to_state = 'UP', known_gpus, NULL)) AS condition,
        condition IS DISTINCT FROM lag(condition) OVER (PARTITION BY cluster, node ORDER BY place) AS is_change
    FROM ordered
), spells AS (
    SELECT
        cluster, node, to_state AS state, inferred, spell, min(occurred_at) AS began_at,
        arg_min(known_gpus, place) AS gpus,
        arg_max(COLUMNS(['reason', 'planned', 'cpus', 'memory_bytes', 'gpu_types', 'partitions']), place),
        list(reason ORDER BY place) FILTER (reason IS NOT NULL) AS said
    FROM (SELECT *, countif(is_change) OVER (PARTITION BY cluster, node ORDER BY place) AS spell FROM reports)
    GROUP BY cluster, node, to_state, inferred, spell
)
SELECT
    cluster, node, state, reason, gpus, began_at,
    lead(began_at) OVER (PARTITION BY cluster, node ORDER BY spell) AS ended_at,
    if(inferred, began_at, coalesce(ended_at, known_until)) AS counted_until,
    list_filter(said, lambda words, place: list_position(said, words) = place) AS reasons,
    planned, inferred, cpus, memory_bytes, gpu_types, partitions
FROM spells
JOIN coverage USING (cluster)
