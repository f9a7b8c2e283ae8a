-- The rows of `gpu_spans` on these days, with what is needed to find their samples. Times are in milliseconds.
-- `position` is the scheduler's index. An attempt that holds a whole node needs none, as it has every GPU there.
-- A GPU that is known by the start of its UUID takes the exporter's index.
-- Parameters: first_day, last_day, spans := 'gpu_spans'
-- Uses: gpu_map, gpu_samples, gpu_serial, gpu_spans, node_events, short_host
TABLE
WITH chosen AS MATERIALIZED (
    SELECT
        *, row_number() OVER () AS holding, epoch_ms(allocated_at) AS began,
        if(gpu_hours IS NULL AND released_at IS NOT NULL, began, epoch_ms(counted_until)) AS ended
    FROM query_table(spans)
    WHERE coalesce(epoch_ms(allocated_at) // 86400000 <= last_day AND epoch_ms(counted_until) // 86400000 >= first_day, true)
), hosts AS (
    SELECT
        n.cluster, n.node, coalesce(arg_min(m.host, priority), any_value(n.name)) AS host,
        arg_min(m.devices, priority) AS devices
    FROM (SELECT *, short_host(node) AS name FROM (SELECT DISTINCT cluster, node FROM chosen)) n
    LEFT JOIN gpu_map m ON n.name GLOB m.nodes AND n.cluster = coalesce(m.cluster, n.cluster)
    GROUP BY n.cluster, n.node
), whole_nodes AS (
    SELECT holding, row_number() OVER (PARTITION BY run_key, node ORDER BY gres_type, holding) - 1 AS slot
    FROM chosen
    JOIN (SELECT cluster, node, max(gpus) AS node_gpus FROM node_events GROUP BY ALL) USING (cluster, node)
    WHERE gpu_index IS NULL AND gpu_id IS NULL
    QUALIFY count(*) OVER (PARTITION BY run_key, node) = node_gpus
), named AS MATERIALIZED (
    SELECT DISTINCT cluster, node, host, gpu_id FROM chosen JOIN hosts USING (cluster, node) WHERE gpu_id IS NOT NULL
), cards AS (
    SELECT cluster, named.node, gpu_id, min(gpu_index) AS card
    FROM named
    JOIN (
        SELECT DISTINCT cluster, node AS host, gpu_index, gpu_uuid FROM gpu_samples
        SEMI JOIN (SELECT cluster, host AS node FROM named) USING (cluster, node)
    ) USING (cluster, host)
    WHERE starts_with(gpu_serial(gpu_uuid), gpu_serial(gpu_id))
    GROUP BY ALL
    HAVING count(DISTINCT gpu_index) = 1
)
SELECT chosen.*, host, if(card IS NULL, devices, ['index']) AS devices, coalesce(gpu_index, card, slot) AS position
FROM chosen
LEFT JOIN hosts USING (cluster, node)
LEFT JOIN cards USING (cluster, node, gpu_id)
LEFT JOIN whole_nodes USING (holding)
