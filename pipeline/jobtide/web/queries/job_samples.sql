-- The mean use of these attempts' GPUs in each slice of the period.
WITH own AS MATERIALIZED (
    FROM gpu_spans WHERE run_key IN $keys AND list_contains($nodes, node)
), holdings AS MATERIALIZED (
    FROM gpu_holdings(epoch_ms($since) // 86400000, epoch_ms($until) // 86400000, 'own')
), samples AS (
    SELECT
        run_key, h.node, h.gpu_index, gpu_id, position, sampled_at, util_percent,
        lag(sampled_at) OVER (PARTITION BY holding ORDER BY sampled_at) AS before
    FROM holdings h
    JOIN gpu_samples s ON s.cluster = h.cluster AND s.node = host AND sampled_at BETWEEN allocated_at AND counted_until
    WHERE sampled_on BETWEEN $since::DATE AND $until::DATE AND util_percent IS NOT NULL
        AND gpu_position(devices, s.gpu_index, minor_number, mig_instance) = position
)
SELECT
    run_key, node, gpu_index, gpu_id, position, max(sampled_at) AS at, round(avg(util_percent), 1) AS percent,
    bool_or(coalesce(sampled_at - before > to_milliseconds($pause_millis), true)) AS follows_pause
FROM samples
GROUP BY run_key, node, gpu_index, gpu_id, position, floor((epoch(sampled_at) - epoch($since)) / $width)
ORDER BY node, position, "at"
