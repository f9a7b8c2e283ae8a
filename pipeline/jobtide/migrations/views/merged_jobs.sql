-- One row per attempt. The state comes from the best event, ranked by source and report time, never by arrival.
-- Every other column comes from the best event that has a value for it.
-- Uses: at_least_zero, former_keys, job_events
WITH ranked AS (
    SELECT
        e.* REPLACE (coalesce(a.run_key, e.run_key) AS run_key),
        (authority::HUGEINT << 96) + (epoch_ms(reported_at)::HUGEINT << 40) + revision AS precedence,
        precedence + ((NOT provisional)::HUGEINT << 100) AS final_precedence
    FROM job_events e
    LEFT JOIN former_keys a ON a.former_key = e.run_key
), best AS (
    SELECT
        cluster,
        run_key,
        arg_max(COLUMNS(['scheduler', 'job_id', 'display_id', 'submitted_at', 'provisional']), final_precedence),
        max(authority) AS authority, max(revision) AS revision, max(observed_at) AS changed_at,
        min(occurred_at) AS first_event_at, max(occurred_at) AS last_event_at, max(reported_at) AS last_seen_at,
        list(DISTINCT source) AS sources,
        arg_max_null(task_count, final_precedence) AS task_count,
        arg_max_null(to_state, precedence) AS state,
        arg_max_null(COLUMNS(['native_state', 'reason', 'inferred']), precedence),
        -- A record that may be cut to a period never shortens the run that other records show.
        arg_max_null(may_be_clipped, precedence) AS is_clipped,
        arg_max(started_at, precedence) AS best_start,
        arg_max_null(ended_at, precedence) AS best_end,
        min(started_at) FILTER (may_be_clipped) AS clipped_start,
        max(ended_at) FILTER (may_be_clipped) AS clipped_end,
        min(started_at) FILTER (authority >= 2) AS reported_start,
        max(ended_at) FILTER (authority >= 2) AS reported_end,
        -- A job that is held again is no longer eligible.
        if(state = 'PENDING', arg_max_null(eligible_at, precedence), arg_max(eligible_at, precedence)) AS eligible_at,
        if(state = 'CANCELLED', arg_max(ended_by, precedence), NULL) AS ended_by,
        arg_max_null(time_limit_seconds, precedence) FILTER (time_unlimited IS NOT NULL) AS time_limit_seconds,
        arg_max(
            COLUMNS([
                'array_job_id', 'het_job_id', 'restarts', 'name', 'user_name', 'account', 'partition', 'qos',
                'time_unlimited', 'exit_code', 'signal', 'elapsed_seconds', 'suspended_seconds', 'nodes', 'cpus',
                'memory_bytes', 'gpus', 'billing', 'wckey', 'reservation', 'energy_joules', 'sluid'
            ]),
            precedence
        ),
        max(COLUMNS(['max_rss_bytes', 'max_vm_bytes', 'cpu_seconds', 'disk_read_bytes', 'disk_write_bytes'])),
        max(COLUMNS(['peak_gpu_util_percent', 'peak_gpu_memory_bytes', 'peak_memory_bytes']))
    FROM ranked
    GROUP BY cluster, run_key
), spanned AS (
    SELECT
        *,
        if(
            is_clipped,
            least(best_start, clipped_start, if(reported_start < best_start - INTERVAL 120 SECONDS, reported_start, NULL)),
            best_start
        ) AS widest_start,
        if(
            is_clipped AND best_end IS NOT NULL,
            greatest(best_end, clipped_end, if(reported_end > best_end + INTERVAL 120 SECONDS, reported_end, NULL)),
            best_end
        ) AS ended_at,
        -- One source may give the start and another the end. No run lasts more than two years.
        if(ended_at > widest_start + INTERVAL 731 DAYS, NULL, widest_start) AS started_at
    FROM best
), linked AS (
    -- Does the attempt continue the one before it under this id, or is the id reused?
    SELECT
        *,
        row_number() OVER by_time AS ordinal,
        coalesce(
            nullif(lag(state) OVER by_time = 'RESIZING', false),
            restarts > 0,
            lag(state) OVER by_time = 'REQUEUED' OR (
                coalesce(name = lag(name) OVER by_time AND user_name = lag(user_name) OVER by_time, true)
                AND coalesce(submitted_at, started_at) <= lag(ended_at) OVER by_time + INTERVAL 1 HOUR
            ),
            false
        ) AND coalesce(user_name = lag(user_name) OVER by_time, true) AS continues
    FROM spanned
    WINDOW by_time AS (
        PARTITION BY cluster, job_id ORDER BY coalesce(submitted_at, started_at, ended_at), coalesce(started_at, ended_at), run_key
    )
), chained AS (
    SELECT *, coalesce(max(ordinal) FILTER (NOT continues) OVER (PARTITION BY cluster, job_id ORDER BY ordinal), 1) AS first
    FROM linked
), numbered AS (
    -- A resize begins a new attempt too, but the scheduler counts no restart.
    SELECT *, restarts + count(*) FILTER (state = 'RESIZING') OVER earlier AS stated
    FROM chained
    WINDOW earlier AS (PARTITION BY cluster, job_id, first ORDER BY ordinal ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
)
SELECT
    cluster, scheduler, run_key, job_id,
    coalesce(stated, ordinal + max(stated - ordinal) OVER (PARTITION BY cluster, job_id, first), ordinal - first) AS attempt,
    display_id, array_job_id, het_job_id, name, user_name, account, partition, qos, time_limit_seconds, time_unlimited,
    state, native_state, reason, inferred, provisional, exit_code, signal, submitted_at, started_at, ended_at,
    at_least_zero(date_diff('second', submitted_at, started_at)) AS wait_seconds,
    coalesce(
        at_least_zero(date_diff('second', started_at, ended_at) - coalesce(suspended_seconds, 0)), elapsed_seconds
    ) AS run_seconds,
    suspended_seconds, nodes, cpus, memory_bytes, gpus,
    max_rss_bytes, max_vm_bytes, cpu_seconds, disk_read_bytes, disk_write_bytes,
    eligible_at, at_least_zero(date_diff('second', eligible_at, started_at)) AS eligible_wait_seconds,
    coalesce(task_count, if(contains(display_id, '_['), NULL, 1)) AS task_count,
    ended_by, billing, wckey, reservation, energy_joules, peak_gpu_util_percent, peak_gpu_memory_bytes, peak_memory_bytes, sluid,
    restarts, authority, revision, changed_at, first_event_at, last_event_at, last_seen_at, sources
FROM numbered
