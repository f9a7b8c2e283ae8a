-- `jobs`, plus each attempt's queue time, last-seen time and sources. The lake's summary stores this and `gpu_facts`.
-- Uses: attempt_events, jobs
WITH attempts AS (
    FROM jobs
), sightings AS (
    SELECT
        run_key, min(occurred_at) AS first_event_at, max(occurred_at) AS last_event_at, max(reported_at) AS last_seen,
        list(DISTINCT cluster || '/' || source) AS sources
    FROM attempt_events
    SEMI JOIN (FROM attempts WHERE ended_at IS NULL OR submitted_at IS NULL) USING (run_key)
    GROUP BY run_key
), reruns AS (
    -- Under PBS a rerun keeps the submit time, but began to wait only when the attempt before it ended.
    SELECT later.run_key, max(coalesce(earlier.ended_at, last_event_at)) AS requeued_at
    FROM (FROM attempts WHERE attempt > 0) later
    JOIN attempts earlier USING (cluster, job_id, submitted_at)
    LEFT JOIN sightings ON sightings.run_key = earlier.run_key
    WHERE earlier.attempt < later.attempt
    GROUP BY later.run_key
)
SELECT
    attempts.*,
    least(coalesce(requeued_at, submitted_at, first_event_at), started_at, ended_at) AS queued_at,
    last_seen,
    sources
FROM attempts
LEFT JOIN sightings USING (run_key)
LEFT JOIN reruns USING (run_key)
