-- The catalog's run that a transactions log tells of: the only one of its kind that began as the log did.
CREATE VIEW manager_logs AS
WITH logs AS (
    SELECT cluster, scheduler, run_key, started_at FROM manager_events WHERE pid IS NOT NULL
    UNION SELECT cluster, scheduler, run_key, run_started_at FROM worker_events WHERE worker_id IS NOT NULL
    UNION SELECT cluster, scheduler, run_key, run_started_at FROM task_events
), listed AS (
    SELECT DISTINCT cluster, scheduler, run_key, started_at FROM manager_events WHERE pid IS NULL
)
SELECT logs.run_key AS log_key, listed.run_key
FROM logs
JOIN listed USING (cluster, scheduler)
WHERE logs.started_at >= listed.started_at AND logs.started_at < listed.started_at + INTERVAL 3 SECONDS
QUALIFY count(*) OVER (PARTITION BY logs.run_key) = 1 AND count(*) OVER (PARTITION BY listed.run_key) = 1;

-- One row per manager run, with its latest counters. Its log knows best how it ended.
CREATE VIEW managers AS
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
WHERE run.run_key NOT IN (SELECT log_key FROM manager_logs);

-- One row per manager run, counted from its log where there is one and else by the catalog: never from both.
CREATE VIEW manager_totals AS
WITH logged AS (
    SELECT
        coalesce(link.run_key, line.run_key) AS run_key,
        count(*) FILTER (type = 'worker.connected') AS workers_joined,
        count(*) FILTER (type = 'worker.disconnected') AS workers_left,
        count(*) FILTER (type = 'task.ended') AS tasks_ended,
        count(*) FILTER (succeeded) AS tasks_succeeded
    FROM (
        SELECT run_key, type, NULL AS succeeded FROM worker_events WHERE worker_id IS NOT NULL
        UNION ALL
        SELECT run_key, type, succeeded FROM task_events
    ) line
    LEFT JOIN manager_logs link ON link.log_key = line.run_key
    GROUP BY 1
)
SELECT
    cluster, scheduler, run_key, project, started_at, state, cause,
    if(logged.run_key IS NULL AND pid IS NULL, 'catalog', 'log') AS basis,
    coalesce(logged.workers_joined, managers.workers_joined) AS workers_joined,
    coalesce(workers_left, workers_removed) AS workers_left,
    tasks_ended, tasks_succeeded
FROM managers
LEFT JOIN logged USING (run_key);
