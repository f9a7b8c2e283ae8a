-- `pending_spans` for some rows of `job_spans`.
-- Parameters: attempts
-- Uses: attempt_events, jobs, kind_of_wait
TABLE
WITH own AS MATERIALIZED (
    SELECT
        cluster, run_key, job_id, array_job_id, submitted_at, queued_at,
        coalesce(started_at, if(ongoing, NULL, counted_until)) AS left_at
    FROM query_table(attempts) WHERE started_at IS NOT NULL OR NOT ran
), parents AS MATERIALIZED (
    SELECT own.run_key, parent.run_key AS parent_key
    FROM own
    JOIN jobs parent ON parent.cluster = own.cluster AND parent.job_id = own.array_job_id AND parent.submitted_at = own.submitted_at
), sightings AS (
    SELECT
        run_key, reason, occurred_at, revision,
        kind_of_wait(reason) IS DISTINCT FROM lag(kind_of_wait(reason), 1, '?') OVER by_time AS is_change
    FROM attempt_events
    SEMI JOIN (SELECT run_key FROM own UNION ALL SELECT parent_key FROM parents) USING (run_key)
    WHERE to_state = 'PENDING'
    WINDOW by_time AS (PARTITION BY run_key ORDER BY occurred_at, revision)
), periods AS MATERIALIZED (
    SELECT
        run_key AS seen_as, reason, if(lag(true) OVER by_time, occurred_at, NULL) AS seen_from,
        lead(occurred_at) OVER by_time AS seen_until
    FROM sightings WHERE is_change
    WINDOW by_time AS (PARTITION BY run_key ORDER BY occurred_at, revision)
), waits AS (
    -- An array task that first appears when it starts takes its waiting reasons from the array's row.
    SELECT own.*, coalesce(parent_key, run_key) AS seen_as
    FROM own LEFT JOIN (FROM parents ANTI JOIN periods ON seen_as = run_key) USING (run_key)
)
SELECT
    cluster, run_key, job_id, reason, greatest(queued_at, seen_from) AS began_at, least(left_at, seen_until) AS ended_at
FROM waits
JOIN periods USING (seen_as)
WHERE coalesce(began_at < ended_at, true)
