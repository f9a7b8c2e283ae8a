SELECT *, count(*) OVER () AS total FROM open_alerts WHERE $cluster
ORDER BY severity <> 'critical', occurred_at DESC
LIMIT 8
