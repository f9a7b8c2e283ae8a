-- A failure has a user if only that user's jobs show it.
SELECT cluster, nodes, pci_address, if(kind = 'node_fail' AND len(users) = 1 AND has_others, users[1], NULL) AS user_name
FROM node_failures
LEFT JOIN (SELECT cluster, count(DISTINCT user_name) > 1 AS has_others FROM jobs GROUP BY 1) USING (cluster)
WHERE $cluster AND failed_at >= $since AND failed_at < $until
