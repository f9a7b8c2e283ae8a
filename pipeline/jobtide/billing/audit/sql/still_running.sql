WITH polled AS MATERIALIZED (
    SELECT cluster, job_id, run_key, epoch(listed_running_at)::BIGINT AS listed_at
    FROM stored_jobs WHERE listed_running_at IS NOT NULL
), concerned AS MATERIALIZED (
    -- The lake's end may lie long before the period.
    FROM jobs_with_sightings
    WHERE started_at IS NOT NULL AND job_id IN (SELECT job_id FROM polled UNION SELECT job_id FROM $listed)
), runs AS (
    SELECT *, epoch(counted_until)::BIGINT AS ended FROM with_outcome('concerned')
), asked AS (
    -- A run that began after the lake's last one had ended is a new attempt, which the lake has not heard of yet.
    SELECT arg_max(run_key, started_at) AS run_key, max(listed_at) AS listed_at
    FROM runs JOIN $listed USING (cluster, job_id)
    GROUP BY cluster, job_id
    HAVING max(listed.began) < greatest(max(ended), epoch(max(started_at)) + 1)
), missed AS (
    SELECT cluster, display_id, cpus, gpus, ended AS began, listed_at AS ended
    FROM runs
    JOIN (
        SELECT run_key, max(listed_at) AS listed_at FROM (FROM asked UNION ALL BY NAME FROM polled) GROUP BY run_key
    ) USING (run_key)
    WHERE NOT ongoing
)
SELECT
    cluster, 'the scheduler lists jobs as running that the lake has as ended' AS problem, display_id, began, ended,
    cpus * audited_seconds(began, ended) AS cpu_seconds, gpus * audited_seconds(began, ended) AS gpu_seconds
FROM missed
WHERE ended - began > $slack AND audited_seconds(began, ended) > 0
