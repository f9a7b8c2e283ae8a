-- GPU-hours by outcome, for each account or, where a job has none, its user.
SELECT holder, sum(hours) AS total, map(list(outcome), list(hours)) AS by_outcome
FROM (
    SELECT coalesce(account, user_name) AS holder, outcome, sum(seconds) / 3600 AS hours
    FROM gpu_spans_within($since, $until)
    WHERE $cluster
    GROUP BY ALL
)
GROUP BY holder
HAVING total > 0
ORDER BY total DESC, holder
