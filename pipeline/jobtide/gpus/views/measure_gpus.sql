-- Adds up the samples of every GPU on a node, for each stretch of time. A stretch with no samples gives one empty row.
-- A sample stands for the time since the one before, up to $reach_millis ms, and for none after a pause of over $pause_millis ms.
-- The first sample after a stretch stands for its end. That part has its own row, with the sample's time in
-- `sampled_after`, because it says nothing about a job that had ended by then.
-- Parameters: unmeasured, samples := 'gpu_samples'
-- Uses: gpu_samples, gpu_serial
TABLE
WITH asked AS MATERIALIZED (
    SELECT cluster, host, day, began, ended, signature, row_number() OVER () AS number FROM query_table(unmeasured)
), hours AS MATERIALIZED (
    SELECT
        number, cluster, host AS node, began, ended,
        unnest(range((began - $pause_millis) // 3600000, (ended + $pause_millis) // 3600000 + 1)) AS hour
    FROM asked
), needed AS (
    SELECT * EXCLUDE (gpu_uuid, sampled_at, sampled_on), if(gpu_uuid IS NULL, NULL, hash(gpu_serial(gpu_uuid))) AS card,
        nullif(energy_counter_joules, 0) AS counter, epoch_ms(sampled_at) AS millis, millis // 3600000 AS hour
    FROM query_table(samples)
    SEMI JOIN (SELECT DISTINCT DATE '1970-01-01' + (hour // 24)::INTEGER AS sampled_on, node FROM hours) USING (sampled_on, node)
    WHERE gpu_index IS NOT NULL
), paced AS (
    SELECT
        *,
        millis - lag(if(util_percent IS NULL, NULL, millis) IGNORE NULLS) OVER by_time AS util_pause,
        millis - lag(if(power_watts IS NULL, NULL, millis) IGNORE NULLS) OVER by_time AS power_pause,
        millis - lag(if(counter IS NULL, NULL, millis) IGNORE NULLS) OVER by_time AS counter_pause,
        1000 * (counter - lag(counter IGNORE NULLS) OVER by_time) / counter_pause AS counted_watts,
        -- The power follows the work with a delay, and a card that no process has opened draws less.
        greatest(util_percent, lag(util_percent) OVER by_time) < $idle_below AND memory_used_bytes > 1 << 27 AS is_resting
    FROM needed
    SEMI JOIN hours USING (cluster, node, hour)
    WINDOW by_time AS (PARTITION BY cluster, node, gpu_index, mig_instance ORDER BY millis)
), weighted AS (
    SELECT
        number, gpu_index, mig_instance, minor_number, is_mig, card, util_percent, power_watts, counted_watts,
        sm_active_percent, is_resting, util_percent >= $spins_from AS may_spin,
        if(millis > ended, millis, NULL) AS sampled_after,
        if(millis <= ended, memory_used_bytes, NULL) AS memory,
        if(
            util_pause <= $pause_millis AND util_percent IS NOT NULL,
            greatest(least(millis, ended) - greatest(millis - least(util_pause, $reach_millis), began), 0), 0
        ) AS util_millis,
        if(
            power_pause <= $pause_millis AND power_watts IS NOT NULL,
            greatest(least(millis, ended) - greatest(millis - power_pause, began), 0), 0
        ) AS power_millis,
        -- A counter that falls or leaps has started again.
        if(
            counter_pause <= $pause_millis AND counted_watts BETWEEN 0 AND 20000,
            greatest(least(millis, ended) - greatest(millis - counter_pause, began), 0), 0
        ) AS counter_millis
    FROM paced
    JOIN hours USING (cluster, node, hour)
    WHERE began < millis AND millis < ended + $pause_millis AND (millis <= ended OR util_millis + power_millis + counter_millis > 0)
), sums AS (
    SELECT
        number, gpu_index, mig_instance, sampled_after, max(minor_number) AS minor_number, bool_or(is_mig) AS is_mig,
        sum(util_millis)::BIGINT AS sampled_millis, sum(if(util_percent < $idle_below, util_millis, 0))::BIGINT AS idle_millis,
        sum(util_percent * util_millis) AS percent_millis, max(memory) AS peak_memory_bytes,
        sum(if(may_spin AND sm_active_percent < $spins_below_sm, util_millis, 0))::BIGINT AS spinning_millis,
        -- Whether the rest of its high utilization is work depends on the card's resting power, which other stretches may show.
        sum(if(may_spin AND sm_active_percent IS NULL, util_millis, 0))::BIGINT AS unjudged_millis,
        map_entries(histogram(round(100 * ln(greatest(power_watts, 1)))::INTEGER)
            FILTER (may_spin AND sm_active_percent IS NULL AND power_watts > 0 AND util_millis > 0)) AS by_log_watts,
        median(power_watts) FILTER (is_resting AND power_watts > 0) AS resting_watts, count(power_watts) FILTER (is_resting) AS resting_samples,
        min(card) AS card, max(card) AS other_card,
        -- The mean power draw fills in the time that the counter does not cover.
        sum(counted_watts * nullif(counter_millis, 0)) / 1000 AS counted_joules,
        sum(power_watts * power_millis) / nullif(sum(power_millis), 0) * greatest(sum(power_millis - counter_millis), 0) / 1000 AS other_joules
    FROM weighted
    GROUP BY number, gpu_index, mig_instance, sampled_after
)
SELECT
    * EXCLUDE (number, counted_joules, other_joules),
    coalesce(counted_joules + other_joules, counted_joules, other_joules) AS energy_joules
FROM asked
LEFT JOIN sums USING (number)
