-- One row per manager run, with counts from its log if there is one, else from the catalog, never from both.
-- Uses: manager_logs, managers, task_events, worker_events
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
LEFT JOIN logged USING (run_key)
