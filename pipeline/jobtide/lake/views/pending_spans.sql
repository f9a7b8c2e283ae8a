-- One row per period in which an attempt waited for one reason. The first starts when the attempt began to wait.
-- Uses: attempt_events, job_spans, jobs, kind_of_wait
WITH sightings AS (
    SELECT
        run_key, reason, occurred_at, revision,
        kind_of_wait(reason) IS DISTINCT FROM lag(kind_of_wait(reason)) OVER by_time AS is_change
    FROM attempt_events
    WHERE to_state = 'PENDING'
    WINDOW by_time AS (PARTITION BY run_key ORDER BY occurred_at, revision)
), periods AS (
    SELECT
        run_key AS seen_as, arg_min(reason, (occurred_at, revision)) AS reason,
        if(period_number > 1, min(occurred_at), NULL) AS seen_from,
        lead(min(occurred_at)) OVER (PARTITION BY run_key ORDER BY period_number) AS seen_until
    FROM (SELECT *, countif(is_change) OVER (PARTITION BY run_key ORDER BY occurred_at, revision) AS period_number FROM sightings)
    GROUP BY run_key, period_number
), waits AS (
    -- An array task that first appears when it starts takes its waiting reasons from the array's row.
    SELECT
        own.cluster, own.run_key, own.job_id, own.queued_at,
        coalesce(own.started_at, if(own.ongoing, NULL, own.counted_until)) AS left_at,
        if(own.run_key IN (SELECT run_key FROM sightings), own.run_key, parent.run_key) AS seen_as
    FROM job_spans own
    LEFT JOIN jobs parent
        ON (parent.cluster, parent.job_id, parent.submitted_at) = (own.cluster, own.array_job_id, own.submitted_at)
    WHERE own.started_at IS NOT NULL OR NOT own.ran
)
SELECT
    cluster, run_key, job_id, reason, greatest(queued_at, seen_from) AS began_at, least(left_at, seen_until) AS ended_at
FROM waits
JOIN periods USING (seen_as)
WHERE coalesce(began_at < ended_at, true)
