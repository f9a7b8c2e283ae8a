-- The bars on these nodes, with a class of use in place of the outcome. It is the mean of the whole period shown.
WITH period AS (
    SELECT $since AS since, $until AS until
), used AS (
    SELECT run_key, node, gpu_index, gpu_id, gres_type, avg(mean_util_percent) AS percent
    FROM gpu_use('period', $nodes)
    GROUP BY ALL
)
SELECT
    bars.* REPLACE (CASE
        WHEN percent IS NULL THEN 'unknown' WHEN percent < $idle_below THEN 'idle' WHEN percent < 25 THEN 'low'
        WHEN percent < 75 THEN 'medium' ELSE 'high'
    END AS outcome),
    percent
FROM bars
LEFT JOIN used ON used.run_key = bars.run_key AND used.node = bars.node
    AND (used.gpu_index, used.gpu_id, used.gres_type) IS NOT DISTINCT FROM (bars.gpu_index, bars.gpu_id, bars.gres_type)
