-- The node events in order. Logs have no capacity, so known_gpus is that of the nearest poll.
-- Uses: node_events
SELECT
    *,
    row_number() OVER by_time AS ordinal,
    coalesce(
        last_value(gpus IGNORE NULLS) OVER by_time,
        first_value(gpus IGNORE NULLS) OVER (by_time ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)
    ) AS known_gpus
FROM node_events
WINDOW by_time AS (
    PARTITION BY cluster, node
    ORDER BY occurred_at, type = 'node.updated', from_state NULLS FIRST, observed_at, event_id
)
-- Slurm may date a state change earlier than an update that still showed the old state. Such updates are dropped.
QUALIFY coalesce(to_state = last_value(if(type <> 'node.updated', to_state, NULL) IGNORE NULLS) OVER by_time, true)
