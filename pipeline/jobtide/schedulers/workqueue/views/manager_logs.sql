-- Links each transactions log to the only catalog run of the same cluster and scheduler that started at the same time.
-- Uses: manager_events, task_events, worker_events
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
QUALIFY count(*) OVER (PARTITION BY logs.run_key) = 1 AND count(*) OVER (PARTITION BY listed.run_key) = 1
