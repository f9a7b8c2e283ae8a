/* What was held and not used, worst first. Each figure counts only the attempts whose use of that resource is known.
   Memory is wasted above the whole job's peak, and a GPU while its samples show it idle or spinning.
   wasted_cost prices those hours at each job's rate. Billing units and nodes are not divided by resource, so of their
   price it counts the share that the job's best-used resource left unused. */
WITH periods AS (
    FROM $periods
), runs AS (
    SELECT timed_runs.*, periods.*, $rate_number AS rate_number
    FROM timed_runs
    JOIN periods ON meets(started_at, counted_until, since, until)
    WHERE $jobs AND meets(started_at, counted_until, $since, $until) AND may_reach(ended_at, $since)
), gpu_prices AS (
    FROM $gpu_prices
), of_gpus AS (
    SELECT
        run_key, since, sum(held_hours) AS gpu_hours, sum(unused_hours) AS wasted_gpu_hours,
        sum(unused_hours * coalesce(own.price, other.price)) AS gpu_cost
    FROM (
        SELECT run_key, since, gres_type, seconds_within(allocated_at, counted_until, since, until) / 3600 AS held_hours, $unused AS unused_hours
        FROM $held_gpus WHERE $jobs
    )
    JOIN (SELECT run_key, since, rate_number FROM runs) r USING (run_key, since)
    LEFT JOIN gpu_prices own ON own.rate_number = r.rate_number AND own.kind = lower(gres_type)
    LEFT JOIN (FROM gpu_prices WHERE kind = '*') other ON other.rate_number = r.rate_number
    GROUP BY run_key, since
), measured AS (
    SELECT
        *,
        seconds / 3600 AS hours,
        ended_at >= since AND ended_at < until AS ended_here,
        if(cpu_seconds >= 0 AND cpus > 0 AND run_seconds > 0, least(cpu_seconds / (cpus * run_seconds), 1), NULL) AS cpu_used,
        if(peak_memory_bytes > 0 AND memory_bytes > 0, least(peak_memory_bytes / memory_bytes, 1), NULL) AS memory_used,
        cpus * hours * (1 - cpu_used) AS cpu_waste,
        memory_bytes / 2 ** 30 * hours * (1 - memory_used) AS gib_waste,
        1 - greatest(cpu_used, memory_used, 1 - wasted_gpu_hours / nullif(gpu_hours, 0)) AS unused_share,
        list_sum([
            cpu_waste * cpu_hour, gib_waste * gib_hour, gpu_cost,
            if(cpu_used IS NULL OR (gpus > 0 AND wasted_gpu_hours IS NULL), NULL, unused_share * hours * list_sum([billing * billing_hour, len(nodes) * node_hour]))
        ]) AS cost
    FROM with_run_time('runs')
    LEFT JOIN $prices USING (rate_number)
    LEFT JOIN of_gpus USING (run_key, since)
), placed AS (
    FROM measured$tree
), totals AS (
    SELECT
        $by,
        count(DISTINCT run_key) AS attempts,
        sum(cpus * hours) AS cpu_hours,
        1 - sum(cpu_waste) / nullif(sum(cpus * hours) FILTER (cpu_used IS NOT NULL), 0) AS cpu_efficiency,
        sum(cpu_waste) AS wasted_cpu_hours,
        1 - sum(gib_waste) / nullif(sum(memory_bytes / 2 ** 30 * hours) FILTER (memory_used IS NOT NULL), 0) AS memory_efficiency,
        sum(gib_waste) AS wasted_gib_hours,
        sum(gpu_hours) AS gpu_hours,
        sum(wasted_gpu_hours) AS wasted_gpu_hours,
        $wasted_cost AS wasted_cost,
        sum(run_seconds) FILTER (ended_here AND time_limit_seconds > 0) / sum(time_limit_seconds) FILTER (ended_here AND time_limit_seconds > 0) AS time_limit_share
    FROM placed
    GROUP BY $by
)$advice
SELECT totals.*$advised
-- Without prices, CPUs and GPUs are compared by their shares of all the hours.
ORDER BY $first wasted_cost DESC NULLS LAST, greatest(
    wasted_cpu_hours / nullif(sum(cpu_hours) OVER (), 0), wasted_gpu_hours / nullif(sum(gpu_hours) OVER (), 0)
) DESC NULLS LAST, wasted_gib_hours DESC NULLS LAST, $by
