-- The nodes and days on which the scheduler's index may not be the exporter's. It is a step of `gpu_use`.
-- A `[[gpu_map]]` settles a mismatch. If the signs of one remain, `doubts_map` says so.
-- Parameters: cards_table, holdings_table
-- Uses: gres_events, jobs
TABLE
WITH suspects AS MATERIALIZED (
    SELECT cluster, host, day, began, ended, any_value(is_mapped) AS is_mapped
    FROM (
        SELECT *, sampled_millis - idle_millis AS busy_millis FROM query_table(cards_table)
        WHERE is_whole AND sampled_after IS NULL AND sampled_millis >= 300000 AND position IS NOT NULL
    )
    GROUP BY cluster, host, day, began, ended
    -- Lasting work on a GPU that nobody holds, beside a held one that is flat.
    HAVING bool_or(holding IS NULL AND (busy_millis >= 900000 OR busy_millis >= greatest(300000, sampled_millis / 2)))
        AND bool_or(holding IS NOT NULL AND busy_millis <= sampled_millis / 20)
), unplaced AS (
    -- These may be the cause of that work: GPUs held under an unknown index, and parts of a GPU.
    SELECT cluster, node, began, ended FROM query_table(holdings_table) WHERE position IS NULL AND node IS NOT NULL
    UNION ALL
    SELECT cluster, unnest(nodes), epoch_ms(started_at), epoch_ms(ended_at)
    FROM jobs
    SEMI JOIN (
        SELECT run_key FROM query_table(holdings_table) WHERE node IS NULL
        UNION ALL SELECT run_key FROM gres_events WHERE gres_name IN ('shard', 'mps')
    ) USING (run_key)
), signs AS (
    SELECT cluster, host, day, 14 AS days, 'mismatch' AS doubt, is_mapped
    FROM suspects s
    ANTI JOIN (
        FROM unplaced JOIN (SELECT DISTINCT cluster, node, host FROM query_table(holdings_table)) USING (cluster, node)
    ) u ON s.cluster = u.cluster AND s.host = u.host AND u.began < s.ended AND s.began < coalesce(u.ended, s.ended)
    UNION
    SELECT cluster, host, day, 0, if(is_mig, 'MIG', 'mismatch'), false FROM query_table(cards_table)
    WHERE if(is_mig, NOT is_listed, minor_number <> gpu_index AND NOT is_mapped)
    UNION
    SELECT cluster, host, day, 0, 'different cards', false FROM query_table(cards_table)
    GROUP BY cluster, host, day, gpu_index, mig_instance
    HAVING min(card) <> max(other_card)
    UNION
    SELECT cluster, host, unnest(range(began // 86400000, ended // 86400000 + 1)), 0, 'MIG', false
    FROM query_table(holdings_table)
    WHERE regexp_matches(gres_type, '\dg\.\d+gb') AND coalesce(devices[1] IN ('index', 'minor'), true)
)
SELECT cluster, host, day, min(doubt) FILTER (NOT is_mapped) AS doubt, bool_or(is_mapped) AS doubts_map
FROM (SELECT * REPLACE (unnest(range(day - days, day + days + 1)) AS day) FROM signs)
GROUP BY ALL
