-- For each held GPU that has been spinning: the end of each step that has samples, with its sampled and spinning seconds.
WITH $spans, steps AS (
    SELECT to_timestamp(number * $step) AS since, to_timestamp((number + 1) * $step) AS until FROM range($first, $last) t (number)
)
SELECT
    cluster, run_key, job_id, display_id, user_name, account, partition, qos, node, gres_type,
    node || ':' || position AS gpu, epoch(released_at) AS released_at,
    list((epoch(until), sampled_hours * 3600, coalesce(spinning_hours, 0) * 3600) ORDER BY until) AS steps
FROM gpu_use('steps', NULL::VARCHAR[], 'extended')
WHERE sampled_hours > 0
GROUP BY ALL
HAVING sum(spinning_hours) > 0
