-- One row per spell of a node in one state. A log does not count GPUs, so the nearest poll's count stands in.
CREATE VIEW node_states AS
WITH told AS (
    SELECT
        cluster, node, to_state AS state, reason, occurred_at AS began_at,
        row_number() OVER by_time AS place,
        lag(to_state) OVER by_time AS before,
        coalesce(
            last_value(gpus IGNORE NULLS) OVER by_time,
            first_value(gpus IGNORE NULLS) OVER (by_time ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)
        ) AS gpus
    FROM node_events
    WINDOW by_time AS (PARTITION BY cluster, node ORDER BY occurred_at, from_state NULLS FIRST, observed_at, event_id)
)
SELECT
    cluster, node, state, reason, gpus, began_at,
    lead(began_at) OVER (PARTITION BY cluster, node ORDER BY place) AS ended_at,
    coalesce(ended_at, known_until) AS counted_until
FROM told
JOIN coverage USING (cluster)
WHERE state IS DISTINCT FROM before;
