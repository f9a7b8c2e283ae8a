-- Maps each provisional run_key to the final one. An attempt has a provisional key if it was first reported by a log,
-- or by a sacct without the raw id or submit time. It maps to the last attempt with the same id submitted before it.
-- If a rerun keeps the submit time, its key ends in @ and the time at which it began.
-- Uses: job_events
WITH provisional AS (
    SELECT cluster, job_id, run_key, coalesce(max(started_at), min(submitted_at), max(ended_at)) AS moment
    FROM job_events
    WHERE provisional AND NOT regexp_matches(run_key, '@\d+$')
    GROUP BY ALL
), firm AS (
    SELECT
        cluster, name, run_key, max(ended_at) AS ended_at,
        coalesce(
            to_timestamp(try_cast(regexp_extract(run_key, '@(\d+)$', 1) AS BIGINT) - 5), min(submitted_at)
        ) AS submitted_at
    FROM (
        SELECT cluster, job_id AS name, run_key, submitted_at, ended_at FROM job_events WHERE NOT provisional
        UNION ALL
        SELECT cluster, display_id, run_key, submitted_at, ended_at FROM job_events
        WHERE NOT provisional AND display_id <> job_id
    )
    WHERE name IN (SELECT job_id FROM provisional)
    GROUP BY cluster, name, run_key
)
SELECT provisional.cluster, provisional.job_id, provisional.run_key AS provisional_key, firm.run_key
FROM provisional
ASOF JOIN firm
    ON provisional.cluster = firm.cluster
    AND provisional.job_id = firm.name
    AND coalesce(moment, TIMESTAMPTZ '9999-01-01') >= firm.submitted_at
WHERE coalesce(moment <= firm.ended_at + INTERVAL 2 MINUTES, true)
    AND provisional.run_key NOT IN (SELECT run_key FROM firm)
