/* CPU-hours: CPUs times run time within the period, minus suspended time, like sacct's CPUTime.
   If only the total suspended time is known, it is spread evenly over the run. So is CPU time.
   Efficiencies use only the attempts whose usage is known; measured_hours gives their CPU-hours. */
WITH runs AS (
    FROM timed_runs
    JOIN $periods ON meets(started_at, counted_until, since, until)
    WHERE $jobs AND meets(started_at, counted_until, $since, $until) AND may_reach(ended_at, $since)
), clipped AS (
    SELECT
        *,
        cpu_seconds IS NOT NULL AND cpus > 0 AND run_seconds > 0 AS cpu_measured,
        peak_memory_bytes IS NOT NULL AND memory_bytes > 0 AS memory_measured
    FROM with_run_time('runs')
)
SELECT
    $by,
    count(*) AS attempts,
    sum(cpus * seconds) / 3600 AS cpu_hours,
    sum(cpus * if(outcome IN ('failed', 'timeout', 'requeued'), seconds, 0)) / 3600 AS lost_hours,
    sum(cpus * if(ongoing, seconds, 0)) / 3600 AS running_hours,
    sum(cpus * if(cpu_measured, seconds, 0)) / 3600 AS measured_hours,
    sum(cpu_seconds * share) FILTER (cpu_measured) / nullif(measured_hours * 3600, 0) AS cpu_efficiency,
    -- The whole job's peak memory, divided by the memory allocated to it.
    sum(peak_memory_bytes * seconds) FILTER (memory_measured)
    / nullif(sum(memory_bytes * seconds) FILTER (memory_measured), 0) AS memory_efficiency,
    count(DISTINCT user_name) AS active_users
FROM clipped$tree
GROUP BY $by
ORDER BY $first cpu_hours DESC NULLS LAST, $by
