-- One row per GPU held and row of `periods_table`, with what the samples say about it.
-- `on_nodes` is a list that limits the work to those nodes, or null.
-- Parameters: periods_table, on_nodes, spans := 'gpu_spans'
-- Uses: gpu_doubts, gpu_holdings, gpu_position, gpu_spans, gpu_stretches, measured_gpus, meets
TABLE
WITH bounds AS MATERIALIZED (
    SELECT
        *, row_number() OVER () AS period,
        coalesce(epoch_ms(since), 0) AS opens, coalesce(epoch_ms(until), 1::BIGINT << 50) AS closes
    FROM query_table(periods_table)
), reach AS MATERIALIZED (
    -- As far as `gpu_doubts` looks.
    SELECT min(opens) // 86400000 - 14 AS first, max(closes) // 86400000 + 14 AS last FROM bounds
), local_spans AS (
    FROM query_table(spans) WHERE on_nodes IS NULL OR node IS NULL OR list_contains(on_nodes, node)
), holdings AS MATERIALIZED (
    FROM gpu_holdings((SELECT first FROM reach), (SELECT last FROM reach), 'local_spans')
), shares AS MATERIALIZED (
    FROM gpu_stretches('holdings', (SELECT first FROM reach), (SELECT last FROM reach))
), holders AS MATERIALIZED (
    SELECT stretch, position, min(holding) AS holding, count(*) > 1 AS is_shared FROM shares GROUP BY ALL
), stretches AS MATERIALIZED (
    SELECT DISTINCT stretch, cluster, host, day, began, ended, signature FROM shares
), pieces AS MATERIALIZED (
    -- Doubts come from whole stretches, so that they do not depend on the period that is asked for.
    SELECT stretches.*, period, true AS is_whole FROM stretches LEFT JOIN bounds ON opens <= began AND ended <= closes
    UNION ALL
    SELECT stretch, cluster, host, stretches.day, greatest(began, opens), least(ended, closes), signature, period, false
    FROM stretches JOIN bounds ON opens < ended AND began < closes
    WHERE began < opens OR closes < ended
), maps AS (
    SELECT cluster, host, any_value(devices) AS devices FROM holdings GROUP BY ALL
), cards AS MATERIALIZED (
    SELECT placed.*, holding, is_shared
    FROM (
        SELECT
            m.* EXCLUDE (signature), stretch, period, is_whole, devices IS NOT NULL AS is_mapped,
            coalesce(devices[1] NOT IN ('index', 'minor'), false) AS is_listed,
            gpu_position(devices, gpu_index, minor_number, mig_instance) AS position
        FROM measured_gpus('pieces') m
        JOIN pieces USING (cluster, host, began, ended)
        JOIN maps USING (cluster, host)
    ) placed
    LEFT JOIN holders USING (stretch, position)
), doubts AS MATERIALIZED (
    FROM gpu_doubts('cards', 'holdings')
), levels AS (
    -- What each card draws for a sleeping process, in the four weeks around each day.
    SELECT
        cluster, host, gpu_index, day,
        if(sum(sum(resting_samples) FILTER (is_whole)) OVER around >= 5, median(min(resting_watts) FILTER (is_whole AND resting_samples > 2)) OVER around, NULL) AS level
    FROM cards WHERE NOT is_mig
    GROUP BY cluster, host, gpu_index, day
    WINDOW around AS (PARTITION BY cluster, host, gpu_index ORDER BY day RANGE BETWEEN 14 PRECEDING AND 14 FOLLOWING)
), figures AS (
    SELECT
        holding, period,
        sum(sampled_millis) FILTER (is_known) AS sampled_millis, sum(idle_millis) FILTER (is_known) AS idle_millis,
        sum(percent_millis) FILTER (is_known) AS percent_millis, max(peak_memory_bytes) FILTER (is_known) AS peak_memory_bytes,
        sum(energy_joules) FILTER (is_known) AS energy_joules,
        sum(spinning_millis + coalesce(low_share, 0) * unjudged_millis) FILTER (is_known) AS spinning_millis,
        sum(unjudged_millis) FILTER (is_known AND low_share IS NULL) AS unjudged_millis
    FROM (
        SELECT
            cards.*, doubt IS NULL AND NOT is_shared AS is_known,
            list_sum([each.value * (each.key <= 100 * ln($spins_within * level))::INTEGER FOR each IN by_log_watts])
                / list_sum([each.value FOR each IN by_log_watts]) AS low_share
        FROM cards
        LEFT JOIN levels USING (cluster, host, gpu_index, day)
        JOIN (SELECT holding, ended AS released FROM holdings) USING (holding)
        LEFT JOIN doubts USING (cluster, host, day)
        WHERE period IS NOT NULL AND coalesce(sampled_after <= released, true)
    )
    GROUP BY ALL
), reasons AS (
    SELECT holding, period, coalesce(max(doubt), if(bool_or(is_shared), 'shared', NULL)) AS doubt, bool_or(doubts_map) AS doubts_map
    FROM shares
    JOIN (SELECT stretch, position, is_shared FROM holders) USING (stretch, position)
    LEFT JOIN doubts USING (cluster, host, day)
    JOIN (SELECT stretch, period FROM pieces) USING (stretch)
    WHERE is_shared OR doubt IS NOT NULL OR doubts_map
    GROUP BY holding, period
)
SELECT
    holdings.* EXCLUDE (holding, began, ended, host, devices), bounds.* EXCLUDE (period, opens, closes),
    coalesce(sampled_millis, 0) / 3600000 AS sampled_hours,
    if(sampled_millis > 0, idle_millis / 3600000, NULL) AS idle_hours,
    -- A little time without evidence leaves the rest known.
    CASE
        WHEN sampled_millis = 0 OR unjudged_millis > sampled_millis / 10 THEN NULL
        ELSE spinning_millis / 3600000
    END AS spinning_hours,
    percent_millis / nullif(sampled_millis, 0) AS mean_util_percent,
    peak_memory_bytes, energy_joules,
    CASE
        WHEN position IS NULL THEN 'no index'
        WHEN doubt IS NOT NULL THEN doubt
        WHEN sampled_hours = 0 AND began < ended THEN 'no samples'
    END AS unknown_because,
    coalesce(doubts_map, false) AS doubts_map
FROM holdings
JOIN bounds ON coalesce(meets(began, ended, opens, closes), opens = 0)
LEFT JOIN figures USING (holding, period)
LEFT JOIN reasons USING (holding, period)
