-- The tables and views that the page needs in addition to the lake's own.

-- `jobs`, with how long each attempt has waited and run so far.
CREATE OR REPLACE VIEW job_list AS
SELECT
    *,
    CASE
        WHEN submitted_at IS NULL THEN NULL
        WHEN started_at IS NOT NULL OR NOT ran THEN date_diff('second', queued_at, coalesce(started_at, counted_until))
    END AS waited_seconds,
    coalesce(run_seconds, CASE
        WHEN NOT ran THEN 0
        WHEN ongoing OR counted_until > started_at
            THEN at_least_zero(date_diff('second', started_at, counted_until) - coalesce(suspended_seconds, 0))
    END) AS ran_seconds
FROM job_spans;

CREATE OR REPLACE MACRO seconds_since(moment, began, ended) AS greatest(epoch(ended) - greatest(epoch(began), moment), 0)::BIGINT;

-- GPUs known only as a total over several nodes are assigned to those nodes round-robin.
CREATE OR REPLACE TABLE unplaced AS
SELECT g.*, coalesce(nodes[row_number() OVER (PARTITION BY run_key) % greatest(len(nodes), 1) + 1], '?') AS assigned_node
FROM (FROM gpu_spans WHERE node IS NULL) g
JOIN job_spans USING (run_key);

CREATE OR REPLACE VIEW bars AS
SELECT *, true AS placed, coalesce(gpu_index::VARCHAR, gpu_id) AS device FROM gpu_spans WHERE node IS NOT NULL AND allocated_at IS NOT NULL
UNION ALL
SELECT * EXCLUDE (assigned_node) REPLACE (assigned_node AS node), false, NULL FROM unplaced WHERE allocated_at IS NOT NULL;

CREATE OR REPLACE TABLE node_names AS
SELECT cluster, node FROM node_states UNION SELECT cluster, unnest(nodes) FROM job_spans UNION SELECT cluster, node FROM bars;

-- The attempts that a node's outage killed.
CREATE OR REPLACE TABLE lost_jobs AS
SELECT killed.* EXCLUDE (node_state, noticed_within), n.began_at AS outage_at, n.reason AS node_reason
FROM (
    SELECT
        cluster, run_key, display_id, name, user_name, account, state, started_at, counted_until AS ended_at, node_state,
        noticed_within, unnest(nodes) AS node
    FROM job_spans
    JOIN (
        SELECT *, NULL AS schedulers FROM $kills
        UNION ALL SELECT job_state, 'DRAIN', noticed_within, $evicting_drains FROM $kills WHERE job_state = 'REQUEUED'
    ) ON state = job_state
    WHERE schedulers IS NULL OR list_contains(schedulers, scheduler)
) killed
JOIN node_states n USING (cluster, node)
WHERE n.state = node_state AND n.began_at BETWEEN started_at AND killed.ended_at + to_seconds(noticed_within)
QUALIFY row_number() OVER (PARTITION BY run_key, node ORDER BY abs(epoch(n.began_at) - epoch(killed.ended_at)), n.began_at) = 1;

CREATE OR REPLACE TABLE alerts AS
SELECT
    cluster, entity,
    arg_min(COLUMNS(['rule', 'severity', 'summary', 'subject', 'user_name', 'silence_id']), (type = 'alert.resolved', occurred_at)),
    min(coalesce(alert_events.fired_at, occurred_at)) AS fired_at,
    max(occurred_at) FILTER (type = 'alert.resolved') AS resolved_at,
    bool_or(type = 'alert.notice') AS is_notice
FROM alert_events
GROUP BY cluster, entity;

CREATE OR REPLACE TABLE listed_clusters AS
SELECT cluster FROM coverage UNION SELECT cluster FROM source_events UNION SELECT cluster FROM profiles
UNION SELECT cluster FROM alerts UNION SELECT cluster FROM accounts UNION SELECT cluster FROM config_events
UNION SELECT cluster FROM faults;
