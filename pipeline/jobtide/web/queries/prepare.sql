-- What the page draws from beside the lake's own views.
CREATE OR REPLACE VIEW gpu_allocations AS FROM gpu_spans;

-- GPUs known only as a total over several nodes are dealt out to those in turn.
CREATE TABLE unplaced AS
SELECT g.*, coalesce(nodes[row_number() OVER (PARTITION BY run_key) % greatest(len(nodes), 1) + 1], '?') AS dealt_to
FROM (FROM gpu_spans WHERE node IS NULL) g
JOIN job_spans USING (run_key);

CREATE VIEW bars AS
SELECT *, true AS placed FROM gpu_spans WHERE node IS NOT NULL AND allocated_at IS NOT NULL
UNION ALL
SELECT * EXCLUDE (dealt_to) REPLACE (dealt_to AS node), false FROM unplaced WHERE allocated_at IS NOT NULL;

CREATE TABLE sources AS
WITH heard AS (
    SELECT cluster, source, max(observed_at) AS heard_at FROM events WHERE NOT starts_with(type, 'alert.') GROUP BY ALL
), health AS (
    SELECT
        cluster, source,
        max(observed_at) FILTER (type = 'source.heartbeat') AS beat_at,
        count(*) FILTER (type = 'source.rejected') AS rejects
    FROM source_events
    GROUP BY ALL
)
FROM heard LEFT JOIN health USING (cluster, source);

CREATE TABLE open_alerts AS
SELECT cluster, rule, severity, summary, occurred_at
FROM alert_events
WHERE type = 'alert.fired' AND entity NOT IN (SELECT entity FROM alert_events WHERE type = 'alert.resolved')
QUALIFY row_number() OVER (PARTITION BY entity ORDER BY occurred_at) = 1;
