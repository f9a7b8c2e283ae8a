WITH runs AS NOT MATERIALIZED (
    SELECT
        cluster, display_id, cpus, gpus, run_seconds, stated_seconds, stated_cpu_seconds,
        epoch_ms(started_at) // 1000 AS began, epoch_ms(ended_at) // 1000 AS ended,
        -- Some schedulers count the time for which a job was suspended, or its runs before a checkpoint.
        abs(run_seconds - stated_seconds) > $slack AND abs(ended - began - stated_seconds) > $slack
            AND NOT (attempt > 0 AND stated_seconds > run_seconds) AS is_mistimed
    FROM stored_jobs
    WHERE meets(started_at, ended_at, $since, $until) AND ended_at >= $since
)
SELECT
    cluster, 'the billed run time differs from the one that the record states' AS problem, display_id, began, ended,
    cpus * abs(run_seconds - stated_seconds) AS cpu_seconds, gpus * abs(run_seconds - stated_seconds) AS gpu_seconds
FROM runs
WHERE is_mistimed
UNION ALL
SELECT
    cluster, 'the billed CPU time differs from the allocated CPU time that the record states', display_id, began, ended,
    abs(cpus * run_seconds - stated_cpu_seconds), 0
FROM runs
WHERE abs(cpus * run_seconds - stated_cpu_seconds) > cpus * $slack AND is_mistimed IS NOT true
UNION ALL
SELECT
    cluster, 'fewer GPUs are billed than the record states', display_id, began, ended,
    0, (gpus - coalesce(billed, 0)) * audited_seconds(began, ended)
FROM (FROM audited WHERE gpus > 0 AND ended - began > $slack AND audited_seconds(began, ended) > 0)
LEFT JOIN (
    SELECT hash(run_key) AS run, count(*) AS billed FROM gpus_with_sightings WHERE may_reach(ended_at, $since) GROUP BY run
) USING (run)
WHERE gpus > coalesce(billed, 0)
