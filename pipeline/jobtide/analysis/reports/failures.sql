/* The attempts that failed or ran out of time in the period, with all the hours that they had used.
   Cancelled, requeued and vanished attempts are not failures, but count among those that ended.
   Each task of an array counts as one, also where it never started. */
WITH ended AS (
    SELECT *, outcome IN ('failed', 'timeout') AS failure, coalesce(task_count, 1) AS tasks
    FROM job_spans
    JOIN $periods ON counted_until >= since AND counted_until < until
    WHERE $jobs AND NOT ongoing AND counted_until >= $since AND counted_until < $until
        AND state NOT IN ('RESIZING', 'REVOKED')  -- the job goes on
), held AS (
    SELECT run_key, sum(gpu_hours) AS gpu_hours FROM gpu_allocations GROUP BY run_key
)
SELECT
    $by,
    sum(if(failure, tasks, 0))::BIGINT AS failures,
    sum(tasks)::BIGINT AS ended,
    failures / sum(tasks) AS failure_rate,
    sum(if(state = 'FAILED', tasks, 0))::BIGINT AS failed,
    sum(if(outcome = 'timeout', tasks, 0))::BIGINT AS timeout,
    count(*) FILTER (state = 'OUT_OF_MEMORY') AS out_of_memory,
    count(*) FILTER (state IN ('NODE_FAIL', 'BOOT_FAIL')) AS node_fail,
    sum(if(NOT ran, 0, cpus * run_seconds)) FILTER (failure) / 3600 AS lost_cpu_hours,
    sum(if(NOT ran OR gpus = 0, 0, gpu_hours)) FILTER (failure) AS lost_gpu_hours,
    arg_max(display_id, (counted_until, run_key)) FILTER (failure) AS last_job
FROM ended
LEFT JOIN held USING (run_key)$tree
GROUP BY $by
HAVING failures > 0
ORDER BY $first failures DESC, $by
