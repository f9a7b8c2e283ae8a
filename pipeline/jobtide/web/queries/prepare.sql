-- The tables and views that the page needs in addition to the lake's own.
CREATE OR REPLACE VIEW gpu_allocations AS FROM gpu_spans;

-- GPUs known only as a total over several nodes are assigned to those nodes round-robin.
CREATE TABLE unplaced AS
SELECT g.*, coalesce(nodes[row_number() OVER (PARTITION BY run_key) % greatest(len(nodes), 1) + 1], '?') AS assigned_node
FROM (FROM gpu_spans WHERE node IS NULL) g
JOIN job_spans USING (run_key);

CREATE VIEW bars AS
SELECT *, true AS placed, coalesce(gpu_index::VARCHAR, gpu_id) AS device FROM gpu_spans WHERE node IS NOT NULL AND allocated_at IS NOT NULL
UNION ALL
SELECT * EXCLUDE (assigned_node) REPLACE (assigned_node AS node), false, NULL FROM unplaced WHERE allocated_at IS NOT NULL;

CREATE TABLE sources AS
WITH latest AS (
    SELECT cluster, source, max(observed_at) AS heard_at FROM events WHERE NOT starts_with(type, 'alert.') GROUP BY ALL
), health AS (
    SELECT
        cluster, source,
        max(observed_at) FILTER (type = 'source.heartbeat') AS beat_at,
        count(*) FILTER (type = 'source.rejected') AS rejects
    FROM source_events
    GROUP BY ALL
)
FROM latest LEFT JOIN health USING (cluster, source);

CREATE TABLE open_alerts AS
SELECT cluster, rule, severity, summary, occurred_at
FROM alert_events
WHERE type = 'alert.fired' AND entity NOT IN (SELECT entity FROM alert_events WHERE type = 'alert.resolved')
QUALIFY row_number() OVER (PARTITION BY entity ORDER BY occurred_at) = 1;
