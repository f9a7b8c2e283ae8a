SELECT
    cluster, profile_key, program, job_id, job_link, started_at, partial, processes, threads, max_seconds, mean_seconds,
    load_balance, useful_load_balance, count(*) OVER () AS total
FROM profiles
WHERE $cluster AND occurred_at >= $since AND occurred_at < $until AND ($key IS NULL OR profile_key = $key)
ORDER BY occurred_at DESC, profile_key
LIMIT $most OFFSET $skip
