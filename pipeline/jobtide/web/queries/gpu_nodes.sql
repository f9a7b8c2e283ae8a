-- The nodes that have GPUs, with all the indices and ids that were ever seen on them.
WITH used AS (
    SELECT
        cluster, node, list(DISTINCT gpu_index) FILTER (gpu_index IS NOT NULL) AS indices,
        list(DISTINCT gpu_id) FILTER (gpu_id IS NOT NULL) AS ids,
        list(DISTINCT gres_type) FILTER (gres_type IS NOT NULL) AS types,
        count(*) FILTER (meets(allocated_at, counted_until, $since, $until) AND $jobs) AS bars
    FROM bars
    WHERE $cluster
    GROUP BY ALL
), polled AS (
    SELECT cluster, node, arg_max(COLUMNS(['gpus', 'gpu_types']), began_at) FROM node_states WHERE $cluster AND gpus > 0 GROUP BY ALL
)
SELECT cluster, node, gpus, coalesce(indices, []) AS indices, ids, list_sort(coalesce(nullif(gpu_types, []), types)) AS types, coalesce(bars, 0) AS bars
FROM used
FULL JOIN polled USING (cluster, node)
WHERE $nodes
