-- What waited at one moment. A cluster whose last update is before `oldest` has no queue.
SELECT
    cluster, run_key, display_id, name, user_name, account, partition, qos, reason, cpus, gpus, queued_at,
    coalesce(task_count, 1) AS tasks,
    if(submitted_at IS NULL, NULL, date_diff('second', queued_at, least(counted_until, $moment))) AS waited_seconds,
    if(counted_until < $late, counted_until, NULL) AS last_seen_at,
    -- A change between these two reasons is no event, so the last event may have either.
    CASE WHEN reason IS NULL THEN 'Not stated' WHEN kind_of_wait(reason) = '' THEN 'Priority or resources' ELSE kind_of_wait(reason) END AS why
FROM jobs_at($moment)
JOIN (SELECT run_key, queued_at, counted_until FROM job_spans_at($moment)) USING (run_key)
SEMI JOIN (FROM coverage WHERE jobs_known_until >= $oldest) USING (cluster)
WHERE $jobs AND state = 'PENDING'
