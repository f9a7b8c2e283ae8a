/* Charges: each stretch of a run within the period, priced by the first rate that fits it. GPUs count while they are
   held; CPUs, billing units, memory and nodes do not count while a job is suspended. An attempt is unpriced if no rate
   fits some stretch of it, or if a quantity that has a price is unknown. Whatever else it used is still charged. */
WITH $lines, parts AS (
    -- An account's total for a month is rounded once, as in `lines`. Adding up first gives the same, and is quicker.
    SELECT
        $keys, month AS rounded_in, sum(cpu_hours) AS cpu_hours, sum(gpu_hours) AS gpu_hours,
        sum(billing_hours) AS billing_hours, sum(exact_charge) AS exact_charge,
        sum(sum(exact_charge)) OVER (PARTITION BY account, month ORDER BY $keys ROWS UNBOUNDED PRECEDING) AS total,
        -- Only an attempt that reaches beyond its period can be in another part too.
        count(*) FILTER (is_inside) AS attempts, count(*) FILTER (is_inside AND unpriced) AS unpriced_attempts,
        list(run_key) FILTER (NOT is_inside) AS cut, list(run_key) FILTER (NOT is_inside AND unpriced) AS unpriced_cut
    FROM (SELECT *, started_at >= since AND counted_until <= until AS is_inside FROM priced)
    GROUP BY $keys, month
)
SELECT
    $by,
    (sum(attempts) + coalesce(list_unique(flatten(list(cut))), 0))::BIGINT AS attempts,
    sum(cpu_hours) AS cpu_hours,
    sum(gpu_hours) AS gpu_hours,
    sum(billing_hours) AS billing_hours,
    sum($charge) AS charge,
    (sum(unpriced_attempts) + coalesce(list_unique(flatten(list(unpriced_cut))), 0))::BIGINT AS unpriced_attempts
FROM parts$tree
GROUP BY $by
ORDER BY $first charge DESC NULLS LAST, $by
