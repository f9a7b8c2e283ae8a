WITH open AS (
    SELECT hash(run_key) AS run, cluster, last_seen_at, sources, source_rank, time_limit_seconds
    FROM stored_jobs WHERE ended_at IS NULL AND started_at IS NOT NULL
), signs AS (
    -- A poll that still comes would show that the job is gone. A log would show its end, but may have lost that line.
    SELECT
        run,
        epoch_ms(greatest(any_value(last_seen_at), CASE
            WHEN any_value(source_rank) = $poll THEN max(last_at)
            WHEN any_value(source_rank) < $accounting
                THEN least(max(last_at), any_value(last_seen_at + to_seconds(coalesce(time_limit_seconds, $longest_silence))))
        END)) // 1000 AS alive_at
    FROM open
    LEFT JOIN job_sources s ON s.cluster = open.cluster AND list_contains(sources, source)
    GROUP BY run
)
SELECT
    cluster, 'attempts are billed for over a day after the last sign that they ran' AS problem,
    display_id, alive_at AS began, ended,
    cpus * audited_seconds(alive_at, ended) AS cpu_seconds, gpus * audited_seconds(alive_at, ended) AS gpu_seconds
FROM audited JOIN signs USING (run)
WHERE ended - alive_at > 86400 AND audited_seconds(alive_at, ended) > 0
