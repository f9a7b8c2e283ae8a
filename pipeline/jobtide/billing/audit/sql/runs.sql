-- The attempts that are billed in or near the period, with their times in Unix seconds. A copy that was read in
-- another time zone may lie up to a day outside it.
CREATE OR REPLACE TEMP TABLE audited AS
SELECT
    hash(run_key) AS run, cluster, scheduler, job_id, display_id, array_job_id, het_job_id, name, user_name, account,
    partition, nodes, cpus, gpus, state, ongoing, suspended_seconds,
    epoch_ms(submitted_at) // 1000 AS submitted,
    epoch_ms(started_at) // 1000 AS began,
    epoch_ms(counted_until) // 1000 AS ended,
    ended_at IS NOT NULL AS has_end,
    greatest(ended - began - coalesce(suspended_seconds, 0), 0) AS seconds
FROM timed_runs
WHERE meets(started_at, counted_until, $since - INTERVAL 1 DAY, $until + INTERVAL 1 DAY)
    AND may_reach(ended_at, $since - INTERVAL 1 DAY);

-- The attempts that were suspended, and for how long if that is known.
CREATE OR REPLACE TEMP TABLE audited_suspensions AS
SELECT run, if(has_end, nullif(suspended_seconds, 0), NULL) AS seconds
FROM audited
WHERE suspended_seconds > 0 OR run IN (
    SELECT hash(run_key) FROM attempt_events
    WHERE to_state = 'SUSPENDED' AND occurred_at >= (SELECT to_timestamp(min(began)) FROM audited)
);

-- The seconds of a span that lie in the period.
CREATE OR REPLACE TEMP MACRO audited_seconds(began, ended) AS greatest(least(ended, $last) - greatest(began, $first), 0)
