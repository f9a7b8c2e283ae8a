-- The attempts that waited or ran at a moment. A start belongs to the run and an end does not; an attempt with no
-- stated end is there up to and at its last sighting.
CREATE MACRO jobs_at(at_time) AS TABLE
WITH present AS (
    FROM job_spans
    WHERE queued_at <= at_time::TIMESTAMPTZ AND CASE
        WHEN ended_at IS NOT NULL THEN at_time::TIMESTAMPTZ < ended_at
        WHEN at_time::TIMESTAMPTZ <= counted_until THEN true
        ELSE ongoing AND coalesce(
            at_time::TIMESTAMPTZ < overdue_at(state, started_at, time_limit_seconds, suspended_seconds), true
        )
    END
), told AS (
    SELECT run_key, to_state, native_state, reason, nodes
    FROM attempt_events
    SEMI JOIN present USING (run_key)
    WHERE occurred_at <= at_time::TIMESTAMPTZ AND to_state IN ('PENDING', 'CONFIGURING', 'RUNNING', 'SUSPENDED')
    QUALIFY row_number() OVER (PARTITION BY run_key ORDER BY occurred_at DESC, revision DESC) = 1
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
    LEFT JOIN told USING (run_key)
), held AS (
    SELECT
        run_key,
        list(coalesce(node, '?') || ':' || coalesce(gpu_index::TEXT, '?') ORDER BY node, gpu_index) AS gpus_held
    FROM gpu_allocations g
    JOIN present USING (run_key)
    WHERE coalesce(
        at_time::TIMESTAMPTZ < released_at OR (ended_at IS NULL AND released_at >= counted_until), true
    )
    GROUP BY run_key
)
SELECT
    present.* EXCLUDE (queued_at, ongoing, counted_until, outcome, ran) REPLACE (
        state_then AS state,
        if(to_state = state_then, told.native_state, NULL) AS native_state,
        if(to_state = state_then, told.reason, NULL) AS reason,
        CASE WHEN state_then = 'PENDING' THEN [] WHEN len(told.nodes) > 0 THEN told.nodes ELSE present.nodes END AS nodes
    ),
    present.state AS last_state,
    CASE
        WHEN state_then = 'PENDING' THEN []
        ELSE coalesce(gpus_held, if(gpus = 0, [], NULL))
    END AS gpus_held
FROM present
JOIN states USING (run_key)
LEFT JOIN told USING (run_key)
LEFT JOIN held USING (run_key);
