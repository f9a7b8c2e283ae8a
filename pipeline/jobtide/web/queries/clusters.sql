FROM coverage FULL JOIN listed_clusters USING (cluster) ORDER BY cluster
