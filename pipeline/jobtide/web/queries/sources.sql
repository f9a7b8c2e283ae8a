-- A live source sends a heartbeat every five minutes, so one that has missed four counts as silent.
SELECT
    cluster, source, heard_at, coalesce(rejects, 0) AS rejects, count(began_at) AS gaps,
    max(reason) FILTER (ended_at IS NULL) AS problem,
    CASE
        WHEN problem IS NOT NULL THEN 'failing'
        WHEN beat_at IS NULL THEN 'recorded'
        WHEN heard_at < now() - INTERVAL 20 MINUTES THEN 'silent'
        ELSE 'live'
    END AS health
FROM sources
LEFT JOIN gaps USING (cluster, source)
WHERE $cluster
GROUP BY cluster, source, heard_at, beat_at, rejects
ORDER BY list_position(['failing', 'silent', 'live', 'recorded'], health), cluster, source
