-- The most that a Maui cluster was seen to use of each table that Maui cannot grow.
-- Uses: config_events, job_events, jobs, node_events, scheduler_limits
WITH clusters AS (
    SELECT cluster FROM config_events UNION SELECT cluster FROM job_events WHERE scheduler = 'maui'
), own AS (
    FROM jobs SEMI JOIN clusters USING (cluster)
), stays AS (
    -- A job holds one slot from its submission to its end, or until it was last reported.
    SELECT
        own.cluster,
        min(coalesce(submitted_at, started_at, first_event_at)) AS since,
        max(coalesce(ended_at, if(state IN ('PENDING', 'RUNNING', 'SUSPENDED'), 'infinity', last_event_at))) AS until
    FROM own
    JOIN (
        SELECT run_key, min(occurred_at) AS first_event_at, max(occurred_at) AS last_event_at FROM job_events GROUP BY 1
    ) USING (run_key)
    GROUP BY own.cluster, job_id, submitted_at
), queue AS (
    SELECT cluster, sum(step) OVER (PARTITION BY cluster ORDER BY moment) AS length
    FROM (SELECT cluster, since AS moment, 1 AS step FROM stays UNION ALL SELECT cluster, until, -1 FROM stays)
), hosts AS (
    SELECT cluster, split_part(split_part(node, '.', 1), '[', 1) AS host
    FROM (SELECT cluster, node FROM node_events UNION SELECT cluster, unnest(nodes) FROM own)
), observed AS (
    SELECT cluster, 'nodes' AS resource, count(DISTINCT host) AS observed FROM hosts GROUP BY 1
    UNION ALL SELECT cluster, 'nodes_per_job', max(len(nodes)) FROM own GROUP BY 1
    UNION ALL SELECT cluster, 'tasks_per_job', max(cpus) FROM own GROUP BY 1
    UNION ALL SELECT cluster, 'classes', nullif(count(DISTINCT partition), 0) FROM own GROUP BY 1
    UNION ALL SELECT cluster, 'queued_jobs', max(length)::BIGINT FROM queue GROUP BY 1
), tables (resource, name, alias, reserved) AS (
    VALUES $tables
)
SELECT
    clusters.cluster, tables.resource, tables.name, coalesce(named.value, aliased.value) AS value, reserved, observed,
    coalesce(named.value, aliased.value) - reserved - observed AS headroom,
    (
        SELECT max(occurred_at) FROM config_events e
        WHERE e.type = 'config.exceeded' AND e.cluster = clusters.cluster AND e.name = tables.name
    ) AS exceeded_at
FROM clusters
CROSS JOIN tables
LEFT JOIN observed ON observed.cluster = clusters.cluster AND observed.resource = tables.resource
LEFT JOIN scheduler_limits named ON named.cluster = clusters.cluster AND named.name = tables.name
LEFT JOIN scheduler_limits aliased ON aliased.cluster = clusters.cluster AND aliased.name = tables.alias
