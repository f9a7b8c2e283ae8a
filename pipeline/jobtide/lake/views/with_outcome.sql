-- Adds ongoing, counted_until and outcome to stored jobs or GPUs. An attempt with no end counts until its last sign of life.
-- Parameters: facts
-- Uses: job_sources, last_update_of, overdue_at
TABLE
WITH updates AS (
    SELECT cluster, max(last_at) AS jobs_known_until, list({source: source, last_at: last_at}) AS by_source
    FROM job_sources
    GROUP BY cluster
), signs AS (
    SELECT
        f.*, jobs_known_until,
        overdue_at(state, started_at, time_limit_seconds, suspended_seconds) AS late_at,
        ended_at IS NULL AND state IN ('PENDING', 'CONFIGURING', 'RUNNING', 'SUSPENDED') AS is_open,
        greatest(last_seen_at, CASE WHEN is_open THEN last_update_of(coalesce(listed_by, sources), by_source) END) AS confirmed_at,
        -- A log would tell of the end, but may have lost it, so its silence is believed only for a while.
        CASE WHEN is_open AND is_presumed AND (
            state = 'PENDING'
            OR last_update_of(sources, by_source) < last_seen_at + to_days(if(time_limit_seconds IS NULL, 1, 7))
        ) THEN greatest(confirmed_at, last_update_of(sources, by_source)) ELSE confirmed_at END AS presumed_at
    FROM query_table(facts) f
    LEFT JOIN updates USING (cluster)
)
SELECT
    * EXCLUDE (last_seen_at, sources, listed_by, is_presumed, jobs_known_until, late_at, is_open, confirmed_at, presumed_at),
    -- No run lasts more than two years.
    is_open AND NOT coalesce(
        jobs_known_until >= presumed_at + INTERVAL 24 HOURS
            OR late_at BETWEEN last_seen_at AND jobs_known_until
            OR jobs_known_until > started_at + INTERVAL 731 DAYS,
        false
    ) AS ongoing,
    if(
        ended_at IS NULL,
        greatest(
            least(
                CASE
                    WHEN ongoing AND state = 'PENDING' THEN greatest(presumed_at, jobs_known_until)  -- waiting is not billed
                    WHEN ongoing THEN presumed_at
                    WHEN late_at BETWEEN last_seen_at AND confirmed_at THEN last_seen_at
                    ELSE confirmed_at
                END,
                started_at + INTERVAL 731 DAYS
            ),
            started_at, queued_at
        ),
        greatest(ended_at, started_at)
    ) AS counted_until,
    CASE
        WHEN ongoing THEN if(state = 'PENDING', 'waiting', 'running')
        WHEN state IN ('COMPLETED', 'RESIZING') THEN 'completed'
        WHEN state IN ('FAILED', 'NODE_FAIL', 'BOOT_FAIL', 'OUT_OF_MEMORY') THEN 'failed'
        WHEN state IN ('TIMEOUT', 'DEADLINE') THEN 'timeout'
        WHEN state IN ('REQUEUED', 'PREEMPTED') THEN 'requeued'
        WHEN state IN ('CANCELLED', 'REVOKED') THEN 'cancelled'
        ELSE 'unknown'
    END AS outcome
FROM signs
