FROM coverage FULL JOIN (SELECT DISTINCT cluster FROM sources) USING (cluster) ORDER BY cluster
