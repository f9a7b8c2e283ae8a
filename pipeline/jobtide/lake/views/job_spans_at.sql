-- The rows of `job_spans` that waited or ran at a moment. An attempt is present at its start, and not at its end.
-- One with no reported end is present up to and including the time at which it was last seen.
-- Parameters: at_time, spans := 'job_spans'
-- Uses: job_spans, may_reach, overdue_at
TABLE
FROM query_table(spans)
WHERE queued_at <= at_time::TIMESTAMPTZ AND may_reach(ended_at, at_time) AND CASE
    WHEN ended_at IS NOT NULL THEN at_time::TIMESTAMPTZ < ended_at
    WHEN at_time::TIMESTAMPTZ <= counted_until THEN true
    ELSE ongoing AND coalesce(
        at_time::TIMESTAMPTZ < overdue_at(state, started_at, time_limit_seconds, suspended_seconds), true
    )
END
