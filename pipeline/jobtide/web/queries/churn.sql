-- Joins, departures and connected workers per time slice. A log has no worker count, so its changes are summed.
WITH changes AS (
    SELECT occurred_at, joined, departed, if(basis = 'log', sum(joined - departed) OVER (ORDER BY occurred_at), NULL) AS workers
    FROM worker_changes
    WHERE run_key = $run
    UNION ALL
    SELECT occurred_at, 0, 0, workers FROM manager_events WHERE run_key = $run AND workers IS NOT NULL AND NOT $logged
)
SELECT
    least(floor(greatest((epoch(occurred_at) - epoch($since)) / $width, -1))::INT, $slices - 1) AS slice,
    coalesce(sum(joined) FILTER (occurred_at >= $since), 0) AS joined,
    coalesce(sum(departed) FILTER (occurred_at >= $since), 0) AS departed,
    arg_max(if(workers < 0, NULL, workers), occurred_at) AS workers
FROM changes
WHERE occurred_at < $until
GROUP BY slice
ORDER BY slice
