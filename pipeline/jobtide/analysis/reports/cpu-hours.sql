/* CPU-hours: CPUs times run time within the period, minus suspended time, like sacct's CPUTime.
   If only the total suspended time is known, it is spread evenly over the run. So is CPU time.
   Efficiencies use only the attempts whose usage is known; measured_hours gives their CPU-hours. */
WITH runs AS (
    FROM job_spans
    WHERE $cluster AND meets(started_at, counted_until, $since, $until)
        -- The record of an attempt may say that it has ended, but not when.
        AND (ended_at IS NOT NULL OR counted_until > started_at OR outcome IN ('running', 'unknown'))
), suspensions AS (
    SELECT
        run_key, to_state, greatest(occurred_at, started_at) AS began_at,
        least(lead(occurred_at) OVER (PARTITION BY run_key ORDER BY occurred_at, revision), counted_until) AS resumed_at
    FROM attempt_events e
    JOIN (SELECT run_key, counted_until FROM runs) USING (run_key)
    WHERE to_state = 'SUSPENDED' OR from_state = 'SUSPENDED'
), pauses AS (
    SELECT
        run_key,
        sum(seconds_within(began_at, resumed_at, began_at, resumed_at)) AS paused,
        sum(seconds_within(began_at, resumed_at, $since, $until)) AS paused_within
    FROM suspensions
    WHERE to_state = 'SUSPENDED'
    GROUP BY run_key
), clipped AS (
    SELECT
        runs.*,
        date_diff('second', started_at, counted_until) AS elapsed,
        seconds_within(started_at, counted_until, $since, $until) AS inside,
        coalesce((inside - paused_within) / nullif(elapsed - paused, 0), inside / nullif(elapsed, 0), 1) AS share,
        share * greatest(coalesce(run_seconds, elapsed - greatest(suspended_seconds, paused, 0)), 0) AS seconds,
        cpu_seconds IS NOT NULL AND cpus > 0 AND run_seconds > 0 AS cpu_measured,
        max_rss_bytes IS NOT NULL AND memory_bytes > 0 AS memory_measured
    FROM runs
    LEFT JOIN pauses USING (run_key)
)
SELECT
    $by,
    count(*) AS attempts,
    sum(cpus * seconds) / 3600 AS cpu_hours,
    sum(cpus * if(outcome IN ('failed', 'timeout', 'requeued'), seconds, 0)) / 3600 AS lost_hours,
    sum(cpus * if(ongoing, seconds, 0)) / 3600 AS running_hours,
    sum(cpus * if(cpu_measured, seconds, 0)) / 3600 AS measured_hours,
    sum(cpu_seconds * share) FILTER (cpu_measured) / nullif(measured_hours * 3600, 0) AS cpu_efficiency,
    -- The largest task's peak memory, divided by the memory allocated on one node.
    sum(max_rss_bytes * seconds) FILTER (memory_measured)
    / nullif(sum(memory_bytes / greatest(len(nodes), 1) * seconds) FILTER (memory_measured), 0) AS memory_efficiency
FROM clipped
GROUP BY $by
ORDER BY cpu_hours DESC NULLS LAST, $by
