-- Maps each provisional run_key to the final one. An attempt has a provisional key if it was first reported by a log,
-- or by a sacct without the raw id or submit time. It maps to the last attempt with the same id submitted before it.
-- If a rerun keeps the submit time, its key ends in @ and the time at which it began, or in # and its number.
-- Where an event names its attempt's former key, nothing has to be worked out.
-- Uses: job_events
WITH named AS (
    SELECT former_run_key AS former_key, min(run_key) AS run_key, min(job_id) AS job_id
    FROM job_events
    WHERE former_run_key IS NOT NULL
    GROUP BY former_run_key
), provisional AS (
    SELECT
        cluster, job_id, run_key, regexp_matches(run_key, '@\d+$') AS is_rerun,
        if(is_rerun, max(started_at), coalesce(max(started_at), min(submitted_at), max(ended_at))) AS moment
    FROM job_events
    WHERE provisional
    GROUP BY cluster, job_id, run_key
), firm AS (
    SELECT
        cluster, name, run_key, min(job_id) AS job_id, max(ended_at) AS ended_at,
        coalesce(
            to_timestamp(try_cast(regexp_extract(run_key, '@(\d+)$', 1) AS BIGINT) - 5),
            if(contains(run_key[-6:], '#'), min(least(started_at, occurred_at)) - INTERVAL 1 SECOND, NULL),
            min(submitted_at)
        ) AS submitted_at
    FROM (
        SELECT cluster, job_id AS name, job_id, run_key, submitted_at, started_at, ended_at, occurred_at FROM job_events
        WHERE NOT provisional
        UNION ALL
        SELECT cluster, display_id, job_id, run_key, submitted_at, started_at, ended_at, occurred_at FROM job_events
        WHERE NOT provisional AND display_id <> job_id
    )
    WHERE name IN (SELECT job_id FROM provisional)
    GROUP BY cluster, name, run_key
)
SELECT provisional.run_key AS former_key, firm.run_key, firm.job_id
FROM provisional
ASOF JOIN firm
    ON provisional.cluster = firm.cluster
    AND provisional.job_id = firm.name
    AND coalesce(moment, TIMESTAMPTZ '9999-01-01') >= firm.submitted_at
-- A rerun maps only to an attempt that was running when it started.
WHERE if(is_rerun, moment < firm.ended_at - INTERVAL 2 SECONDS, coalesce(moment <= firm.ended_at + INTERVAL 2 MINUTES, true))
    AND provisional.run_key NOT IN (SELECT run_key FROM firm)
    AND provisional.run_key NOT IN (SELECT former_key FROM named)
UNION ALL
FROM named
