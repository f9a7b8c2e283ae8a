-- For rows of `job_spans` that each have a period from `since` to `until`, adds the seconds for which the attempt ran
-- in that period without being suspended, and their share of its run. If only the total suspended time is known, it
-- is spread evenly over the run.
-- Parameters: runs
-- Uses: attempt_events, seconds_within
TABLE
WITH suspensions AS (
    SELECT run_key, occurred_at, lead(occurred_at) OVER (PARTITION BY run_key ORDER BY occurred_at, revision) AS resumed_at
    FROM attempt_events
    WHERE (to_state = 'SUSPENDED' OR from_state = 'SUSPENDED')
        AND occurred_at BETWEEN (SELECT min(started_at) - INTERVAL 1 DAY FROM query_table(runs))
            AND (SELECT max(counted_until) FROM query_table(runs))
    QUALIFY to_state = 'SUSPENDED'
), pauses AS (
    SELECT
        run_key, since,
        sum(seconds_within(occurred_at, least(resumed_at, counted_until), started_at, counted_until)) AS paused,
        sum(seconds_within(greatest(occurred_at, started_at), least(resumed_at, counted_until), since, until)) AS paused_within
    FROM query_table(runs)
    JOIN suspensions USING (run_key)
    GROUP BY run_key, since
)
SELECT
    r.*,
    date_diff('second', started_at, counted_until) AS elapsed,
    seconds_within(started_at, counted_until, since, until) AS inside,
    coalesce((inside - paused_within) / nullif(elapsed - paused, 0), inside / nullif(elapsed, 0), 1) AS share,
    share * greatest(coalesce(run_seconds, elapsed - greatest(suspended_seconds, paused, 0)), 0) AS seconds
FROM query_table(runs) r
LEFT JOIN pauses USING (run_key, since)
