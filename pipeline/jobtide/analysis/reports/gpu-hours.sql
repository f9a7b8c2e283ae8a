/* GPU-hours: time held within the period, suspension included.
   A running attempt counts up to its last sign of life. One that vanished counts until it was last seen.
   The other hours are parts of gpu_hours, and lost_hours is the sum of the three columns after it. */
SELECT
    $by,
    count(DISTINCT run_key) AS attempts,
    sum(seconds) / 3600 AS gpu_hours,
    sum(if(outcome IN ('failed', 'timeout', 'requeued'), seconds, 0)) / 3600 AS lost_hours,
    sum(if(outcome = 'failed', seconds, 0)) / 3600 AS failed_hours,
    sum(if(outcome = 'timeout', seconds, 0)) / 3600 AS timeout_hours,
    sum(if(outcome = 'requeued', seconds, 0)) / 3600 AS requeued_hours,
    sum(if(outcome = 'running', seconds, 0)) / 3600 AS running_hours,
    sum(if(outcome = 'unknown', seconds, 0)) / 3600 AS unknown_hours,
    sum(if(regexp_matches(gres_type, '\dg\.\d+gb'), seconds, 0)) / 3600 AS mig_hours,
    count(DISTINCT user_name) AS active_users
FROM (
    SELECT * REPLACE (seconds_within(allocated_at, counted_until, since, until) AS seconds)
    FROM gpu_spans_within($since, $until)
    JOIN $periods ON meets(allocated_at, counted_until, since, until)
    WHERE $jobs
) held$tree
GROUP BY ALL
ORDER BY $first gpu_hours DESC, $by
