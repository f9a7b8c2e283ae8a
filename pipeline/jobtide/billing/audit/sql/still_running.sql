WITH polled AS (
    SELECT hash(run_key) AS run, epoch_ms(listed_running_at) // 1000 AS listed_at
    FROM stored_jobs WHERE listed_running_at IS NOT NULL
), asked AS (
    -- A run that began after the lake's last one had ended is a new attempt, which the lake has not heard of yet.
    SELECT hash(arg_max(run_key, started_at)) AS run, max(listed_at) AS listed_at
    FROM timed_runs JOIN $listed USING (cluster, job_id)
    GROUP BY cluster, job_id
    HAVING to_timestamp(max(listed.began)) < greatest(max(counted_until), max(started_at) + INTERVAL 1 SECOND)
)
SELECT
    cluster, 'the scheduler lists jobs as running that the lake has as ended' AS problem,
    display_id, a.ended AS began, listed_at AS ended,
    cpus * audited_seconds(a.ended, listed_at) AS cpu_seconds, gpus * audited_seconds(a.ended, listed_at) AS gpu_seconds
FROM (SELECT run, max(listed_at) AS listed_at FROM (FROM polled UNION ALL FROM asked) GROUP BY run)
JOIN (
    -- It may have ended, according to the lake, long before the period.
    SELECT hash(run_key) AS run, cluster, display_id, cpus, gpus, epoch_ms(counted_until) // 1000 AS ended
    FROM timed_runs WHERE NOT ongoing AND started_at < $until
) a USING (run)
WHERE listed_at - a.ended > $slack AND audited_seconds(a.ended, listed_at) > 0
