FROM coverage
FULL JOIN listed_clusters USING (cluster)
LEFT JOIN (SELECT cluster, max(last_at) AS faults_known_until FROM faults GROUP BY 1) USING (cluster)
ORDER BY cluster
