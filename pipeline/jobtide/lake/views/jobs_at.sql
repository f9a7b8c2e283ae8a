-- The attempts that waited or ran at a moment, with the state, nodes and GPUs that they had then.
-- Parameters: at_time, spans := 'job_spans'
-- Uses: attempt_events, gpus_with_sightings, job_spans_at, may_reach
TABLE
WITH present AS (
    FROM job_spans_at(at_time, spans)
), last_event AS (
    SELECT run_key, to_state, native_state, reason, nodes
    FROM attempt_events
    SEMI JOIN present USING (run_key)
    WHERE occurred_at <= at_time::TIMESTAMPTZ AND to_state IN ('PENDING', 'CONFIGURING', 'RUNNING', 'SUSPENDED')
        AND occurred_at >= (SELECT min(least(submitted_at, queued_at)) - INTERVAL 1 DAY FROM present)
    QUALIFY row_number() OVER (PARTITION BY run_key ORDER BY occurred_at DESC, revision DESC) = 1
), arrays AS (
    -- A task has no events until it leaves its array's row, so until then it has that row's reason.
    SELECT cluster AS array_cluster, job_id AS array_id, submitted_at AS array_submitted_at, max(last_event.reason) AS array_reason
    FROM present
    JOIN last_event USING (run_key)
    WHERE to_state = 'PENDING' AND job_id = array_job_id
    GROUP BY ALL
), states AS (
    SELECT
        run_key,
        CASE
            WHEN at_time::TIMESTAMPTZ < started_at THEN 'PENDING'
            WHEN to_state = 'SUSPENDED' THEN 'SUSPENDED'
            WHEN started_at IS NOT NULL THEN 'RUNNING'
            ELSE coalesce(to_state, if(NOT ran, 'PENDING', 'UNKNOWN'))
        END AS state_then
    FROM present
    LEFT JOIN last_event USING (run_key)
), held AS (
    SELECT
        run_key,
        list(coalesce(node, '?') || ':' || coalesce(gpu_index::TEXT, gpu_id, '?') ORDER BY node, gpu_index, gpu_id) AS gpus_held
    FROM (SELECT * EXCLUDE (ended_at) FROM gpus_with_sightings WHERE may_reach(ended_at, at_time))
    JOIN present USING (run_key)
    WHERE coalesce(at_time::TIMESTAMPTZ < released_at OR (ended_at IS NULL AND released_at >= counted_until), true)
    GROUP BY run_key
)
SELECT
    present.* EXCLUDE (queued_at, ongoing, counted_until, outcome, ran) REPLACE (
        state_then AS state,
        if(to_state = state_then, last_event.native_state, NULL) AS native_state,
        CASE WHEN to_state = state_then THEN last_event.reason WHEN state_then = 'PENDING' THEN array_reason END AS reason,
        CASE WHEN state_then = 'PENDING' THEN [] WHEN len(last_event.nodes) > 0 THEN last_event.nodes ELSE present.nodes END AS nodes
    ),
    present.state AS last_state,
    CASE
        WHEN state_then = 'PENDING' THEN []
        ELSE coalesce(gpus_held, if(gpus = 0, [], NULL))
    END AS gpus_held
FROM present
JOIN states USING (run_key)
LEFT JOIN last_event USING (run_key)
LEFT JOIN held USING (run_key)
LEFT JOIN arrays ON array_cluster = present.cluster AND array_id = array_job_id AND array_submitted_at = submitted_at
