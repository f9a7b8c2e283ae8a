-- GPU-hours by outcome, for each account.
SELECT account, sum(hours) AS gpu_hours, map(list(outcome), list(hours)) AS by_outcome
FROM (SELECT account, outcome, sum(seconds) / 3600 AS hours FROM gpu_spans_within($since, $until) WHERE $jobs GROUP BY ALL)
GROUP BY account
HAVING gpu_hours > 0
ORDER BY gpu_hours DESC, account
