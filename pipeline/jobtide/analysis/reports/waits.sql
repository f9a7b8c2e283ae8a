/* Waits from submission or requeue to start, of the attempts that started in the period. Holds count as waiting; the
   eligible waits count from the end of the last hold, dependency, begin time or array limit, where that is known.
   Attempts that left the queue without starting, or were still waiting at the period's end, are counted separately.
   Each task of an array counts as one, and so does a job that was resized. */
WITH waits AS (
    SELECT
        *,
        started_at >= since AND started_at < until AS began,
        if(began AND submitted_at IS NOT NULL, date_diff('second', queued_at, started_at), NULL) AS seconds,
        if(began, eligible_wait_seconds, NULL) AS eligible_seconds,
        coalesce(task_count, 1) AS tasks,
        NOT ran AND NOT ongoing AND counted_until >= since AND counted_until < until AS gave_up,
        queued_at < until AND (started_at >= until OR (NOT ran AND (ongoing OR counted_until >= until))) AS waiting
    FROM job_spans
    ANTI JOIN (
        SELECT cluster, job_id, ended_at AS submitted_at FROM jobs WHERE state = 'RESIZING' AND ended_at >= $since
    ) USING (cluster, job_id, submitted_at)
    JOIN $periods ON queued_at < until AND (coalesce(started_at, counted_until) >= since OR (ongoing AND NOT ran))
    WHERE $jobs
)
SELECT
    $by,
    count(*) FILTER (began) AS started,
    median(seconds) AS median_wait_seconds,
    quantile_cont(seconds, 0.95) AS p95_wait_seconds,
    max(seconds) AS max_wait_seconds,
    sum(if(gave_up, tasks, 0))::BIGINT AS never_started,
    sum(if(waiting, tasks, 0))::BIGINT AS still_waiting,
    median(eligible_seconds) AS median_eligible_wait_seconds,
    quantile_cont(eligible_seconds, 0.95) AS p95_eligible_wait_seconds
FROM waits$tree
WHERE began OR gave_up OR waiting
GROUP BY ALL
ORDER BY $first p95_wait_seconds DESC NULLS LAST, $by
