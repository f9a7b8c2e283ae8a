-- One row per source, with the period that its job data covers. The times come from the scheduler, never from a clock
-- or a file's date, so that the jobs of an old recording do not keep accumulating hours.
-- Uses: source_events, source_watermarks
SELECT cluster, source, first_at, greatest(reported_until, heartbeat_data_at) AS last_at
FROM (SELECT cluster, source, min(first_at) AS first_at, max(reported_until) AS reported_until FROM source_watermarks GROUP BY ALL)
LEFT JOIN (
    SELECT cluster, source, max(since) AS heartbeat_data_at FROM source_events WHERE type = 'source.heartbeat' GROUP BY ALL
) USING (cluster, source)
