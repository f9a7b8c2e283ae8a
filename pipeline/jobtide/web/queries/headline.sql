-- The jobs and GPUs of each cluster at one moment. A cluster whose last update is before `oldest` has none.
SELECT
    cluster,
    count(*) FILTER (state = 'RUNNING') AS running,
    coalesce(sum(coalesce(task_count, 1)) FILTER (state = 'PENDING'), 0)::BIGINT AS waiting,
    countif(state = 'SUSPENDED')::BIGINT AS suspended,
    coalesce(sum(len(gpus_held)), 0)::BIGINT AS gpus_held
FROM jobs_at($moment)
SEMI JOIN (FROM coverage WHERE jobs_known_until >= $oldest) USING (cluster)
WHERE $jobs
GROUP BY cluster
