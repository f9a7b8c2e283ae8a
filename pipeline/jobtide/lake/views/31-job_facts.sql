-- Job events under the run_key that `jobs` has.
CREATE VIEW attempt_events AS
SELECT e.* REPLACE (coalesce(a.run_key, e.run_key) AS run_key)
FROM job_events e
LEFT JOIN run_aliases a ON a.provisional_key = e.run_key;

-- `jobs`, and all else that its own events say of an attempt. The lake's summary stores this view and the next.
CREATE VIEW job_facts AS
WITH attempts AS (
    FROM jobs
), sightings AS (
    SELECT
        run_key, min(occurred_at) AS first_told, max(occurred_at) AS last_told, max(reported_at) AS last_seen,
        list(DISTINCT cluster || '/' || source) AS told_by
    FROM attempt_events
    SEMI JOIN (FROM attempts WHERE ended_at IS NULL OR submitted_at IS NULL) USING (run_key)
    GROUP BY run_key
), reruns AS (
    -- Under PBS a rerun keeps the submit time, but began to wait only when the attempt before it ended.
    SELECT later.run_key, max(coalesce(earlier.ended_at, last_told)) AS requeued_at
    FROM (FROM attempts WHERE attempt > 0) later
    JOIN attempts earlier USING (cluster, job_id, submitted_at)
    LEFT JOIN sightings ON sightings.run_key = earlier.run_key
    WHERE earlier.attempt < later.attempt
    GROUP BY later.run_key
)
SELECT
    attempts.*,
    least(coalesce(requeued_at, submitted_at, first_told), started_at, ended_at) AS queued_at,
    last_seen,
    told_by
FROM attempts
LEFT JOIN sightings USING (run_key)
LEFT JOIN reruns USING (run_key);

-- `gpu_allocations`, with what is needed of each attempt to bill it.
CREATE VIEW gpu_facts AS
SELECT
    g.*, j.display_id, j.partition, j.qos,
    j.state, j.queued_at, j.started_at, j.ended_at, j.time_limit_seconds, j.suspended_seconds, j.last_seen, j.told_by
FROM gpu_allocations g
JOIN job_facts j USING (run_key);
