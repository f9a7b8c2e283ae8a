-- The rows of `gpu_spans` that overlap a period, each with its seconds inside that period.
-- A GPU that was released at an unknown time is left out.
-- Parameters: since, until, spans := 'gpu_spans'
-- Uses: gpu_spans, may_reach, meets, seconds_within
TABLE
SELECT *, seconds_within(allocated_at, counted_until, since, until) AS seconds
FROM query_table(spans)
WHERE meets(allocated_at, counted_until, since, until) AND may_reach(released_at, since)
    AND (gpu_hours IS NOT NULL OR released_at IS NULL)
