-- The jobs and GPUs of each cluster at one moment.
SELECT
    cluster,
    count(*) FILTER (state = 'RUNNING') AS running,
    coalesce(sum(coalesce(task_count, 1)) FILTER (state = 'PENDING'), 0)::BIGINT AS waiting,
    count(*) FILTER (jobs_known_until < $since) AS stale,
    coalesce(sum(len(gpus_held)), 0)::BIGINT AS gpus_held
FROM jobs_at($moment)
JOIN coverage USING (cluster)
WHERE $jobs
GROUP BY cluster
