-- Uses: former_keys, gres_events, merged_jobs
WITH attempts AS MATERIALIZED (
    FROM merged_jobs
), reruns AS (
    -- Under PBS a rerun keeps the submit time, but began to wait only when the attempt before it ended.
    SELECT later.run_key, max(coalesce(earlier.ended_at, earlier.last_event_at)) AS requeued_at
    FROM (FROM attempts WHERE attempt > 0) later
    JOIN attempts earlier USING (cluster, job_id, submitted_at)
    WHERE earlier.attempt < later.attempt
    GROUP BY later.run_key
), latest AS (
    SELECT e.* REPLACE (coalesce(a.run_key, e.run_key) AS run_key)
    FROM gres_events e
    LEFT JOIN former_keys a ON a.former_key = e.run_key
    QUALIFY row_number() OVER (
        PARTITION BY coalesce(a.run_key, e.run_key), node, gres_name, gres_type
        ORDER BY detail DESC, authority DESC, reported_at DESC, revision DESC
    ) = 1
), held AS (
    -- Only the most detailed report of each resource is used.
    SELECT
        run_key, max(detail) AS gres_detail, max(revision) AS gres_revision,
        list({
            name: gres_name, type: gres_type, node: node, quantity: quantity, released_at: released_at, inferred: inferred,
            indices: indices, ids: device_ids
        } ORDER BY node, gres_name, gres_type) AS gres
    FROM (FROM latest WHERE quantity > 0 QUALIFY rank() OVER (PARTITION BY run_key, gres_name ORDER BY detail DESC, node IS NULL) = 1)
    GROUP BY run_key
)
SELECT
    attempts.* EXCLUDE (authority, first_event_at, last_event_at) REPLACE (greatest(revision, gres_revision) AS revision),
    least(coalesce(requeued_at, submitted_at, first_event_at), started_at, ended_at) AS queued_at,
    former_run_keys, gres, gres_detail, if(authority > 0, authority, if(provisional, 1, 2)) AS source_rank, 0 AS version,
    NULL::BIGINT AS stated_seconds, NULL::BIGINT AS stated_cpu_seconds, NULL::BOOLEAN AS shares_cpus,
    NULL::TIMESTAMPTZ AS listed_running_at,
    if(ended_at IS NULL, sources, NULL) AS listed_by, NULL::BOOLEAN AS is_presumed
FROM attempts
LEFT JOIN reruns USING (run_key)
LEFT JOIN held USING (run_key)
LEFT JOIN (SELECT run_key, list(former_key ORDER BY former_key) AS former_run_keys FROM former_keys GROUP BY run_key) USING (run_key)
