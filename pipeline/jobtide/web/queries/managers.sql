-- A log whose beginning is missing reports workers but no manager, so the join must be a full one.
WITH changes AS (
    SELECT cluster, run_key, any_value(basis) AS basis, min(occurred_at) AS first_at, max(occurred_at) AS last_at
    FROM worker_changes
    GROUP BY ALL
), runs AS (
    SELECT
        run_key, scheduler, owner, host, state, cause, basis, tasks_done, least(started_at, first_at, updated_at) AS began_at,
        greatest(updated_at, last_at, if(state <> 'ended', coverage.known_until, NULL)) AS known_until
    FROM managers
    FULL JOIN changes USING (cluster, run_key)
    JOIN coverage USING (cluster)
)
SELECT * EXCLUDE (runs, started_at)
FROM ($churn) counts
JOIN runs USING (run_key)
ORDER BY began_at DESC, run_key
