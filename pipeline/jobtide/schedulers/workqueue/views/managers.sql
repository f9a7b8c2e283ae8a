-- One row per manager run, with its latest counters. If its log reports how it ended, that takes precedence.
-- Uses: manager_events, manager_logs
WITH latest AS (
    SELECT
        * EXCLUDE (event_id, type, source, entity, occurred_at, observed_at, inferred, backfill, summary, revision),
        occurred_at AS updated_at
    FROM manager_events
    QUALIFY row_number() OVER (PARTITION BY run_key ORDER BY occurred_at DESC, revision DESC) = 1
)
SELECT
    run.* REPLACE (
        if(log.state = 'ended', log.state, run.state) AS state,
        coalesce(log.cause, run.cause) AS cause,
        coalesce(run.pid, log.pid) AS pid,
        greatest(run.updated_at, log.updated_at) AS updated_at
    )
FROM latest run
LEFT JOIN manager_logs link ON link.run_key = run.run_key
LEFT JOIN latest log ON log.run_key = link.log_key
WHERE run.run_key NOT IN (SELECT log_key FROM manager_logs)
