/* Charges: each stretch of a run within the period, priced by the first rate that fits it. GPUs count while they are
   held; CPUs, billing units, memory and nodes do not count while a job is suspended. An attempt is unpriced if no rate
   fits some stretch of it, or if a quantity that has a price is unknown. Whatever else it used is still charged. */
WITH $lines
SELECT
    $by,
    count(DISTINCT run_key) AS attempts,
    sum(cpu_hours) AS cpu_hours,
    sum(gpu_hours) AS gpu_hours,
    sum(billing_hours) AS billing_hours,
    sum(charge) AS charge,
    count(DISTINCT run_key) FILTER (unpriced) AS unpriced_attempts
FROM lines$tree
GROUP BY $by
ORDER BY $first sum(charge) DESC NULLS LAST, $by
