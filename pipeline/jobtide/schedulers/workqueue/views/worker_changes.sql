-- Workers joining and leaving, with the run_key that `managers` uses. Each run uses its log or its catalog, not both.
-- Uses: manager_logs, worker_events
SELECT
    e.cluster, coalesce(link.run_key, e.run_key) AS run_key, e.project, occurred_at,
    if(type IN ('worker.joined', 'worker.connected'), quantity, 0) AS joined,
    if(type IN ('worker.left', 'worker.disconnected'), quantity, 0) AS departed,
    lower(cause) AS cause,
    if(worker_id IS NULL, 'catalog', 'log') AS basis
FROM worker_events e
LEFT JOIN manager_logs link ON link.log_key = e.run_key
QUALIFY basis = max(basis) OVER (PARTITION BY coalesce(link.run_key, e.run_key))
