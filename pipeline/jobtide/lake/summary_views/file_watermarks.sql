-- The extremes of `source_watermarks` in each file.
-- Uses: file_status, new_events, stored_watermarks
SELECT cluster, source, min(first_at) AS first_at, max(reported_at) AS reported_until, file
FROM new_events
WHERE source IS NOT NULL
GROUP BY ALL
UNION ALL
SELECT cluster, source, first_at, reported_until, file
FROM stored_watermarks SEMI JOIN (FROM file_status WHERE status = 'covered') USING (file)
