-- An attempt that is still called running an hour past its time limit has ended unseen.
CREATE MACRO overdue_at(state, started_at, time_limit_seconds, suspended_seconds) AS
if(state = 'RUNNING', started_at + to_seconds(time_limit_seconds + coalesce(suspended_seconds, 0) + 3600), NULL);

-- Job events under the run_key that `jobs` has.
CREATE VIEW attempt_events AS
SELECT e.* REPLACE (coalesce(a.run_key, e.run_key) AS run_key)
FROM job_events e
LEFT JOIN run_aliases a ON a.provisional_key = e.run_key;

-- `jobs`, with a beginning and an end for every attempt, also where the scheduler stated none.
CREATE VIEW job_spans AS
WITH attempts AS (
    FROM jobs
), reach AS (
    FROM job_sources
), sightings AS (
    SELECT
        run_key, min(occurred_at) AS first_told, max(occurred_at) AS last_told, max(reported_at) AS last_seen,
        max(last_at) AS watched_until
    FROM attempt_events
    JOIN reach USING (cluster, source)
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
    -- With no limit ahead of it, it is lost from sight once the sources that told of it are a day behind the others.
    ended_at IS NULL AND state IN ('PENDING', 'CONFIGURING', 'RUNNING', 'SUSPENDED') AND jobs_known_until < if(
        overdue_at(state, started_at, time_limit_seconds, suspended_seconds) >= last_seen,
        overdue_at(state, started_at, time_limit_seconds, suspended_seconds),
        watched_until + INTERVAL 24 HOURS
    ) AS ongoing,
    coalesce(ended_at, greatest(if(ongoing, jobs_known_until, last_seen), started_at, queued_at)) AS counted_until,
    CASE
        WHEN ongoing THEN if(state = 'PENDING', 'waiting', 'running')
        WHEN state IN ('COMPLETED', 'RESIZING') THEN 'completed'
        WHEN state IN ('FAILED', 'NODE_FAIL', 'BOOT_FAIL', 'OUT_OF_MEMORY') THEN 'failed'
        WHEN state IN ('TIMEOUT', 'DEADLINE') THEN 'timeout'
        WHEN state IN ('REQUEUED', 'PREEMPTED') THEN 'requeued'
        WHEN state = 'CANCELLED' THEN 'cancelled'
        ELSE 'unknown'
    END AS outcome,
    CASE
        WHEN started_at IS NOT NULL OR len(nodes) > 0 THEN true
        WHEN state IN ('PENDING', 'CANCELLED', 'DEADLINE') OR len(nodes) = 0 THEN false
        WHEN state NOT IN ('UNKNOWN', 'REQUEUED') THEN true
    END AS ran
FROM attempts
LEFT JOIN sightings USING (run_key)
LEFT JOIN reruns USING (run_key)
LEFT JOIN (SELECT cluster, max(last_at) AS jobs_known_until FROM reach GROUP BY cluster) USING (cluster);

-- `gpu_allocations`, with an end for every GPU and the outcome of its attempt.
CREATE VIEW gpu_spans AS
SELECT
    g.*, j.display_id, j.partition, j.qos, j.outcome,
    coalesce(g.released_at, j.counted_until) AS counted_until
FROM gpu_allocations g
JOIN job_spans j USING (run_key);
