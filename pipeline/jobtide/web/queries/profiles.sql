SELECT
    cluster, profile_key, program, job_id, run_key, job_link, started_at, partial, processes, threads, max_seconds,
    mean_seconds, load_balance, useful_load_balance
FROM profiles
LEFT JOIN (SELECT run_key, user_name, account, partition FROM jobs) USING (run_key)
WHERE $jobs AND occurred_at >= $since AND occurred_at < $until AND ($key IS NULL OR profile_key = $key)
ORDER BY occurred_at DESC, profile_key
