SELECT
    why, sum(tasks)::BIGINT AS tasks, count(DISTINCT user_name) AS users, sum(cpus * tasks) AS cpus, sum(gpus * tasks) AS gpus,
    max(waited_seconds) AS longest_wait_seconds
FROM waiting
GROUP BY why
ORDER BY tasks DESC, why
