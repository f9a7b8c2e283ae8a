-- For rows of `job_spans` that each have a period from `since` to `until`, adds the seconds for which the attempt ran
-- in that period without being suspended, and their share of its run. If only the total suspended time is known, it
-- is spread evenly over the run.
-- Parameters: runs
-- Uses: job_events, seconds_within, stored_jobs
TABLE
WITH doubtful AS MATERIALIZED (
    -- Only these need the events: the run time is unknown, or the period cuts a run that was suspended.
    SELECT run_key, started_at, counted_until, since, until FROM query_table(runs)
    WHERE run_seconds IS NULL OR (
        (started_at < since OR counted_until > until) AND 1000 * run_seconds < epoch_ms(counted_until) - epoch_ms(started_at)
    )
), reach AS MATERIALIZED (
    SELECT min(started_at) AS first, max(counted_until) AS last FROM doubtful HAVING count(*) > 0
), renamed AS (
    -- As in `attempt_events`, but DuckDB reads only the files of this period.
    SELECT unnest(former_run_keys) AS former_key, run_key AS final_key
    FROM stored_jobs, reach
    WHERE former_run_keys IS NOT NULL AND started_at BETWEEN first AND last
), suspensions AS (
    SELECT run_key, occurred_at, lead(occurred_at) OVER (PARTITION BY run_key ORDER BY occurred_at, revision) AS resumed_at
    FROM (
        SELECT * REPLACE (coalesce(final_key, run_key) AS run_key)
        -- DuckDB would read every row's key for an OR.
        FROM (FROM job_events WHERE to_state = 'SUSPENDED' UNION ALL FROM job_events WHERE from_state = 'SUSPENDED' AND to_state <> 'SUSPENDED')
        LEFT JOIN renamed ON former_key = run_key
    )
    JOIN reach ON occurred_at BETWEEN first - INTERVAL 1 DAY AND last
    QUALIFY to_state = 'SUSPENDED'
), pauses AS (
    SELECT
        run_key, since,
        sum(seconds_within(occurred_at, least(resumed_at, counted_until), started_at, counted_until)) AS paused,
        sum(seconds_within(greatest(occurred_at, started_at), least(resumed_at, counted_until), since, until)) AS paused_within
    FROM doubtful
    JOIN suspensions USING (run_key)
    GROUP BY run_key, since
)
SELECT
    r.*,
    epoch_ms(counted_until) // 1000 - epoch_ms(started_at) // 1000 AS elapsed,  -- date_diff takes eight times as long
    seconds_within(started_at, counted_until, since, until) AS inside,
    coalesce((inside - paused_within) / nullif(elapsed - paused, 0), inside / nullif(elapsed, 0), 1) AS share,
    share * greatest(coalesce(run_seconds, elapsed - greatest(suspended_seconds, paused, 0)), 0) AS seconds
FROM query_table(runs) r
LEFT JOIN pauses USING (run_key, since)
