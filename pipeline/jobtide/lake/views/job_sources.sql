-- One row per source, with the period that its job data covers. The times come from the scheduler, never from a clock
-- or a file's date, so that the jobs of an old recording do not keep accumulating hours.
-- Uses: source_events, stored_job_sources
SELECT cluster, source, first_at, greatest(reported_until, heartbeat_data_at) AS last_at
FROM (SELECT cluster, source, min(first_at) AS first_at, max(reported_until) AS reported_until FROM stored_job_sources GROUP BY ALL)
LEFT JOIN (
    SELECT cluster, source, max(since) AS heartbeat_data_at FROM source_events WHERE type = 'source.heartbeat' GROUP BY ALL
) USING (cluster, source)
