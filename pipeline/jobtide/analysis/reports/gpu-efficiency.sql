/* How the GPUs that jobs held were used. Only sampled_hours are known: the rest of gpu_hours is neither idle nor busy.
   A GPU is idle while its utilization is below $idle_below%. idle_cost prices those hours at the gpu_hour of each job's rate.
   It spins while it reports use and does no work; spinning_hours counts only the GPUs for which that can be judged.
   reported_peak_percent is the scheduler's own figure. It is a peak, summed over a task's GPUs, and never an average. */
WITH periods AS (
    FROM $periods
), used AS MATERIALIZED (
    FROM gpu_use('periods', NULL::VARCHAR[]) WHERE $jobs AND (gpu_hours IS NOT NULL OR released_at IS NULL) AND allocated_at IS NOT NULL
), attempts AS (
    SELECT run_key, since, peak_gpu_util_percent, $rate_number AS rate_number
    FROM job_spans
    JOIN (SELECT DISTINCT run_key, since, until FROM used) periods USING (run_key)
), gpu_prices AS (
    FROM $gpu_prices
), priced AS (
    SELECT used.*, peak_gpu_util_percent, coalesce(own.price, other.price) AS price
    FROM used
    LEFT JOIN attempts USING (run_key, since)
    LEFT JOIN gpu_prices own ON own.rate_number = attempts.rate_number AND own.kind = lower(gres_type)
    LEFT JOIN (FROM gpu_prices WHERE kind = '*') other ON other.rate_number = attempts.rate_number
)
SELECT
    $by,
    count(DISTINCT run_key) AS attempts,
    sum(seconds_within(allocated_at, counted_until, since, until)) / 3600 AS gpu_hours,
    sum(sampled_hours) AS sampled_hours,
    sum(idle_hours) AS idle_hours,
    sum(spinning_hours) AS spinning_hours,
    sum(mean_util_percent * sampled_hours) / nullif(sum(sampled_hours), 0) AS mean_util_percent,
    max(peak_memory_bytes) AS peak_memory_bytes,
    sum(energy_joules) AS energy_joules,
    $idle_cost AS idle_cost,
    max(peak_gpu_util_percent) AS reported_peak_percent,
    list(DISTINCT [
        CASE WHEN doubts_map THEN 'map' WHEN idle_hours > 0 AND price IS NULL THEN 'unpriced' ELSE unknown_because END, node
    ]) FILTER (doubts_map OR unknown_because IS NOT NULL OR (idle_hours > 0 AND price IS NULL)) AS notes
FROM priced$tree
GROUP BY $by
ORDER BY $first idle_hours DESC NULLS LAST, gpu_hours DESC, $by
