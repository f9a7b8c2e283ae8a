/* Waiting within the period, by its reason. Each waiting task of an array counts, and the GPU- and CPU-hours are the
   time multiplied by what the job asked for. A change among Priority, Resources and None is not recorded, so such a
   wait has the first of those that was seen. Accounting has no reasons: a wait that no poll saw has a null reason. */
WITH attempts AS (
    FROM job_spans WHERE $jobs AND (started_at IS NOT NULL OR NOT ran) AND meets(queued_at, counted_until, $since, $until) AND may_reach(ended_at, $since)
), waits AS (
    SELECT
        attempts.* REPLACE (split_part(spans.reason, ',', 1) AS reason),
        coalesce(task_count, 1) AS tasks,
        coalesce(spans.began_at, queued_at) AS began_at,
        coalesce(spans.ended_at, started_at, counted_until) AS left_at
    FROM attempts
    LEFT JOIN pending_spans_of('attempts') spans USING (run_key)
), clipped AS (
    SELECT *, seconds_within(began_at, left_at, since, until) * tasks / 3600 AS hours
    FROM waits
    JOIN $periods ON began_at < until AND left_at > since AND began_at < left_at
), by_attempt AS (
    SELECT $by, any_value(tasks) AS tasks, sum(hours) AS hours, sum(hours * gpus) AS gpu_hours, sum(hours * cpus) AS cpu_hours
    FROM clipped$tree
    GROUP BY $by, run_key
)
SELECT
    $by,
    sum(tasks)::BIGINT AS attempts,
    sum(hours) AS waiting_hours,
    sum(gpu_hours) AS waiting_gpu_hours,
    sum(cpu_hours) AS waiting_cpu_hours
FROM by_attempt
GROUP BY $by
ORDER BY $first waiting_hours DESC, $by
