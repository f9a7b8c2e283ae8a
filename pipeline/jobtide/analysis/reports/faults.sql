/* The incidents in nodes' logs that began in the period, and the attempts that they ended.
   An attempt counts once in each row. With a filter on jobs, only the incidents that are tied to those jobs count. */
WITH tied AS MATERIALIZED (
    SELECT fault_id, run_key, user_name, is_fatal FROM job_faults WHERE $jobs
), node_types AS (
    $node_types
), chosen AS MATERIALIZED (
    FROM faults
    JOIN $periods ON began_at >= since AND began_at < until
    LEFT JOIN node_types USING (cluster, node)
    WHERE $cluster AND ($is_unfiltered OR fault_id IN (SELECT fault_id FROM tied))
), killed AS (
    SELECT DISTINCT $by, run_key, user_name AS victim FROM chosen JOIN tied USING (fault_id) WHERE is_fatal
), held AS (
    SELECT run_key, sum(if(gpus = 0, 0, gpu_hours)) AS gpu_hours
    FROM jobs LEFT JOIN gpu_allocations USING (run_key) WHERE run_key IN (SELECT run_key FROM killed) GROUP BY 1
), parts AS (
    SELECT $by, fault_id, (cluster, node) AS place, lines AS line_count, last_at AS ended FROM chosen
    UNION ALL BY NAME
    FROM killed LEFT JOIN held USING (run_key)
)
SELECT
    $by,
    count(fault_id) AS faults,
    count(DISTINCT place) AS nodes,
    sum(line_count)::BIGINT AS lines,
    count(run_key) AS jobs_killed,
    count(DISTINCT victim) AS users_hit,
    if(count(run_key) = 0, 0, sum(gpu_hours)) AS lost_gpu_hours,
    max(ended) AS last_at
FROM parts
GROUP BY $by
ORDER BY $first faults DESC, $by
