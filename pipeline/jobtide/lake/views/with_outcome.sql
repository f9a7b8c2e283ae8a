-- Adds ongoing, counted_until and outcome to stored jobs or GPUs, based on the time of the cluster's last update.
-- Parameters: facts
-- Uses: job_sources, overdue_at
TABLE
WITH reach AS (
    SELECT *, max(last_at) OVER (PARTITION BY cluster) AS jobs_known_until FROM job_sources
), current_sources AS (
    SELECT cluster, jobs_known_until, list(source) FILTER (jobs_known_until < last_at + INTERVAL 24 HOURS) AS sources
    FROM reach
    GROUP BY ALL
)
SELECT
    f.* EXCLUDE (last_seen_at, sources),
    -- With no time limit ahead, an attempt stops being ongoing when its sources are a day behind the other sources.
    -- No run lasts more than two years.
    ended_at IS NULL AND state IN ('PENDING', 'CONFIGURING', 'RUNNING', 'SUSPENDED') AND if(
        overdue_at(state, started_at, time_limit_seconds, suspended_seconds) >= last_seen_at,
        jobs_known_until < overdue_at(state, started_at, time_limit_seconds, suspended_seconds),
        list_has_any(f.sources, current_sources.sources)
    ) AND coalesce(jobs_known_until <= started_at + INTERVAL 731 DAYS, true) AS ongoing,
    if(
        ended_at IS NULL,
        greatest(least(if(ongoing, jobs_known_until, last_seen_at), started_at + INTERVAL 731 DAYS), started_at, queued_at),
        greatest(ended_at, started_at)
    ) AS counted_until,
    CASE
        WHEN ongoing THEN if(state = 'PENDING', 'waiting', 'running')
        WHEN state IN ('COMPLETED', 'RESIZING') THEN 'completed'
        WHEN state IN ('FAILED', 'NODE_FAIL', 'BOOT_FAIL', 'OUT_OF_MEMORY') THEN 'failed'
        WHEN state IN ('TIMEOUT', 'DEADLINE') THEN 'timeout'
        WHEN state IN ('REQUEUED', 'PREEMPTED') THEN 'requeued'
        WHEN state = 'CANCELLED' THEN 'cancelled'
        ELSE 'unknown'
    END AS outcome
FROM query_table(facts) f
LEFT JOIN current_sources USING (cluster)
