-- One row per attempt. The state comes from the best event, ranked by source and report time, never by arrival.
-- Every other column comes from the best event that has a value for it.
-- Uses: job_events, run_aliases
WITH ranked AS (
    SELECT
        e.* REPLACE (coalesce(a.run_key, e.run_key) AS run_key),
        (authority::HUGEINT << 96) + (epoch_ms(reported_at)::HUGEINT << 40) + revision AS precedence,
        precedence + ((NOT provisional)::HUGEINT << 100) AS final_precedence
    FROM job_events e
    LEFT JOIN run_aliases a ON a.provisional_key = e.run_key
), best AS (
    SELECT
        cluster,
        run_key,
        arg_max(COLUMNS(['scheduler', 'job_id', 'display_id', 'submitted_at', 'provisional']), final_precedence),
        arg_max_null(task_count, final_precedence) AS task_count,
        arg_max_null(to_state, precedence) AS state,
        arg_max_null(COLUMNS(['native_state', 'reason', 'inferred', 'ended_at']), precedence),
        -- A job that is held again is no longer eligible.
        if(state = 'PENDING', arg_max_null(eligible_at, precedence), arg_max(eligible_at, precedence)) AS eligible_at,
        if(state = 'CANCELLED', arg_max(ended_by, precedence), NULL) AS ended_by,
        arg_max_null(time_limit_seconds, precedence) FILTER (time_unlimited IS NOT NULL) AS time_limit_seconds,
        arg_max(
            COLUMNS([
                'array_job_id', 'het_job_id', 'restarts', 'name', 'user_name', 'account', 'partition', 'qos',
                'time_unlimited', 'exit_code', 'signal', 'started_at', 'suspended_seconds', 'nodes', 'cpus',
                'memory_bytes', 'gpus', 'billing', 'wckey', 'reservation', 'energy_joules'
            ]),
            precedence
        ),
        max(COLUMNS(['max_rss_bytes', 'max_vm_bytes', 'cpu_seconds', 'disk_read_bytes', 'disk_write_bytes']))
    FROM ranked
    GROUP BY cluster, run_key
), linked AS (
    -- Does the attempt continue the one before it under this id, or is the id reused?
    SELECT
        *,
        row_number() OVER by_time AS ordinal,
        coalesce(
            restarts > 0,
            lag(state) OVER by_time = 'REQUEUED' OR (
                coalesce(name = lag(name) OVER by_time AND user_name = lag(user_name) OVER by_time, true)
                AND coalesce(submitted_at, started_at) <= lag(ended_at) OVER by_time + INTERVAL 1 HOUR
            ),
            false
        ) AND coalesce(user_name = lag(user_name) OVER by_time, true) AS continues
    FROM best
    WINDOW by_time AS (
        PARTITION BY cluster, job_id ORDER BY coalesce(submitted_at, started_at, ended_at), started_at, run_key
    )
), chained AS (
    SELECT *, coalesce(max(ordinal) FILTER (NOT continues) OVER (PARTITION BY cluster, job_id ORDER BY ordinal), 1) AS first
    FROM linked
)
SELECT
    cluster, scheduler, run_key, job_id,
    coalesce(restarts, ordinal + max(restarts - ordinal) OVER (PARTITION BY cluster, job_id, first), ordinal - first) AS attempt,
    display_id, array_job_id, het_job_id, name, user_name, account, partition, qos, time_limit_seconds, time_unlimited,
    state, native_state, reason, inferred, provisional, exit_code, signal, submitted_at, started_at, ended_at,
    date_diff('second', submitted_at, started_at) AS wait_seconds,
    date_diff('second', started_at, ended_at) - coalesce(suspended_seconds, 0) AS run_seconds,
    suspended_seconds, nodes, cpus, memory_bytes, gpus,
    max_rss_bytes, max_vm_bytes, cpu_seconds, disk_read_bytes, disk_write_bytes,
    eligible_at, date_diff('second', eligible_at, started_at) AS eligible_wait_seconds,
    task_count, ended_by, billing, wckey, reservation, energy_joules
FROM chained
