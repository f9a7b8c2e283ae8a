-- An attempt that is still called running an hour past its time limit has ended unseen.
CREATE MACRO overdue_at(state, started_at, time_limit_seconds, suspended_seconds) AS
if(state = 'RUNNING', started_at + to_seconds(time_limit_seconds + coalesce(suspended_seconds, 0) + 3600), NULL);

-- Rows of job_facts or gpu_facts, judged by how far the cluster's news reaches.
CREATE MACRO judged(facts) AS TABLE
WITH reach AS (
    SELECT *, max(last_at) OVER (PARTITION BY cluster) AS jobs_known_until FROM job_sources
), keeping_up AS (
    SELECT list(cluster || '/' || source) AS sources FROM reach WHERE jobs_known_until < last_at + INTERVAL 24 HOURS
)
SELECT
    f.* EXCLUDE (last_seen, told_by),
    -- With no limit ahead of it, it is lost from sight once the sources that told of it are a day behind the others.
    ended_at IS NULL AND state IN ('PENDING', 'CONFIGURING', 'RUNNING', 'SUSPENDED') AND if(
        overdue_at(state, started_at, time_limit_seconds, suspended_seconds) >= last_seen,
        jobs_known_until < overdue_at(state, started_at, time_limit_seconds, suspended_seconds),
        list_has_any(told_by, keeping_up.sources)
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
    END AS outcome
FROM query_table(facts) f
LEFT JOIN (SELECT DISTINCT cluster, jobs_known_until FROM reach) USING (cluster)
CROSS JOIN keeping_up;

-- `jobs`, with a beginning and an end for every attempt, also where the scheduler stated none.
CREATE VIEW job_spans AS
SELECT
    *,
    CASE
        WHEN started_at IS NOT NULL OR len(nodes) > 0 THEN true
        WHEN state IN ('PENDING', 'CANCELLED', 'DEADLINE') OR len(nodes) = 0 THEN false
        WHEN state NOT IN ('UNKNOWN', 'REQUEUED') THEN true
    END AS ran
FROM judged('job_facts');

-- `gpu_allocations`, with an end for every GPU and the outcome of its attempt.
CREATE VIEW gpu_spans AS
SELECT
    * EXCLUDE (state, queued_at, started_at, ended_at, time_limit_seconds, suspended_seconds, ongoing, counted_until),
    coalesce(released_at, counted_until) AS counted_until
FROM judged('gpu_facts');
