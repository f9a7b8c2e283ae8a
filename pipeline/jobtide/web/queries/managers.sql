-- A log whose beginning is missing reports workers but no manager, so the join must be a full one.
WITH changes AS (
    SELECT
        cluster, run_key, any_value(basis) AS basis, min(occurred_at) AS first_at, max(occurred_at) AS last_at,
        sum(joined) FILTER (occurred_at >= $since AND occurred_at < $until) AS joined,
        sum(departed) FILTER (occurred_at >= $since AND occurred_at < $until) AS departed
    FROM worker_changes
    GROUP BY ALL
)
SELECT
    cluster, run_key, project, scheduler, owner, state, cause, basis, tasks_done,
    coalesce(joined, 0) AS joined, coalesce(departed, 0) AS departed,
    least(started_at, first_at, updated_at) AS began_at, greatest(updated_at, last_at) AS last_news_at,
    count(*) OVER () AS total
FROM managers
FULL JOIN changes USING (cluster, run_key)
WHERE $cluster AND meets(began_at, last_news_at, $since, $until)
ORDER BY last_news_at DESC, run_key
LIMIT $most OFFSET $skip
