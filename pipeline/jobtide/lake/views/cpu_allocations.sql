-- One row per attempt that has started, with the CPU time and billing units that it has been allocated so far.
-- Uses: with_run_time, timed_runs
WITH whole_runs AS (
    SELECT *, started_at AS since, counted_until AS until FROM timed_runs
)
SELECT
    cluster, run_key, job_id, attempt, user_name, account, partition, qos, cpus, billing,
    started_at AS allocated_at, ended_at AS released_at, counted_until,
    cpus * seconds / 3600 AS cpu_hours, billing * seconds / 3600 AS billing_hours, inferred
FROM with_run_time('whole_runs')
