-- One row per spell in which an attempt waited for one reason. The first is counted from when it began to wait.
-- Uses: attempt_events, job_spans, jobs, kind_of_wait
WITH sightings AS (
    SELECT
        run_key, reason, occurred_at, revision,
        kind_of_wait(reason) IS DISTINCT FROM lag(kind_of_wait(reason)) OVER by_time AS is_change
    FROM attempt_events
    WHERE to_state = 'PENDING'
    WINDOW by_time AS (PARTITION BY run_key ORDER BY occurred_at, revision)
), spells AS (
    SELECT
        run_key AS seen_as, arg_min(reason, (occurred_at, revision)) AS reason,
        if(spell > 1, min(occurred_at), NULL) AS seen_from,
        lead(min(occurred_at)) OVER (PARTITION BY run_key ORDER BY spell) AS seen_until
    FROM (SELECT *, countif(is_change) OVER (PARTITION BY run_key ORDER BY occurred_at, revision) AS spell FROM sightings)
    GROUP BY run_key, spell
), waits AS (
    -- An array's task that has its own row only from its start waited in the array's row.
    SELECT
        own.cluster, own.run_key, own.job_id, own.queued_at,
        coalesce(own.started_at, if(own.ongoing, NULL, own.counted_until)) AS left_at,
        if(own.run_key IN (SELECT run_key FROM sightings), own.run_key, whole.run_key) AS seen_as
    FROM job_spans own
    LEFT JOIN jobs whole
        ON (whole.cluster, whole.job_id, whole.submitted_at) = (own.cluster, own.array_job_id, own.submitted_at)
    WHERE own.started_at IS NOT NULL OR NOT own.ran
)
SELECT
    cluster, run_key, job_id, reason, greatest(queued_at, seen_from) AS began_at, least(left_at, seen_until) AS ended_at
FROM waits
JOIN spells USING (seen_as)
WHERE coalesce(began_at < ended_at, true)
