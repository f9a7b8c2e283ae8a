-- One row per compile-time limit, as the newest header gives it.
CREATE VIEW scheduler_limits AS
SELECT cluster, name, try_cast(value AS BIGINT) AS value, occurred_at AS updated_at
FROM config_events
WHERE kind = 'limit' AND type <> 'config.exceeded'
QUALIFY row_number() OVER (PARTITION BY cluster, name ORDER BY occurred_at DESC, revision DESC) = 1;

-- The most that a Maui cluster was seen to use of each table that Maui cannot grow.
CREATE VIEW limit_headroom AS
WITH clusters AS (
    SELECT cluster FROM config_events UNION SELECT cluster FROM job_events WHERE scheduler = 'maui'
), own AS (
    FROM jobs SEMI JOIN clusters USING (cluster)
), stays AS (
    -- A job holds one slot from its submission to its end, or until it was last heard of.
    SELECT
        own.cluster,
        min(coalesce(submitted_at, started_at, first_told)) AS since,
        max(coalesce(ended_at, if(state IN ('PENDING', 'RUNNING', 'SUSPENDED'), 'infinity', last_told))) AS until
    FROM own
    JOIN (
        SELECT run_key, min(occurred_at) AS first_told, max(occurred_at) AS last_told FROM job_events GROUP BY 1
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
    -- Built-in entries take some of the slots.
    VALUES
        ('nodes', 'MAX_MNODE', 'MMAX_NODE', 0),
        ('nodes_per_job', 'MAX_MNODE_PER_JOB', NULL, 0),
        ('tasks_per_job', 'MAX_MTASK', 'MAX_MTASK_PER_JOB', 0),
        ('classes', 'MAX_MCLASS', 'MMAX_CLASS', 3),
        ('queued_jobs', 'MMAX_JOB', 'MAX_MJOB', 1)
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
LEFT JOIN scheduler_limits aliased ON aliased.cluster = clusters.cluster AND aliased.name = tables.alias;
