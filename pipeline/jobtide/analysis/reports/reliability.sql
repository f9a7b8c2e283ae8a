/* How often nodes' hardware fails, for the time in which they were in service or ran a job.
   A failure of one of several nodes, where nothing shows which, counts as a fraction for each.
   The interval is the 95% interval of a Poisson count: exact for the lower bound of a few failures, and else Byar's. */
WITH $watched, chosen AS MATERIALIZED (
    FROM (SELECT *, unnest(nodes) AS node, 1 / len(nodes) AS share FROM node_failures)
    JOIN $periods ON failed_at >= since AND failed_at < until
    LEFT JOIN node_types USING (cluster, node)
    WHERE $cluster AND $is_of_chosen_nodes AND $is_shown
), counted AS (
    SELECT
        $by, round(sum(share), 9) AS failures, sum(share * lost_gpu_hours) AS lost_gpu_hours,
        len(list_distinct(flatten(list(users)))) AS users_hit, avg(epoch(repaired_at - failed_at)) / 3600 AS repair_hours
    FROM chosen GROUP BY $by
), days AS (
    SELECT $of_nodes sum(node_days) AS node_days
    FROM watched LEFT JOIN node_types USING (cluster, node)
    WHERE $is_of_chosen_nodes
    GROUP BY ALL HAVING count(*) > 0
), rates AS (
    SELECT $joined_by, node_days, coalesce(failures, 0) AS k, 1000 / nullif(node_days, 0) AS scale, failures, lost_gpu_hours, users_hit, repair_hours
    FROM counted $join days ON $same
)
SELECT
    $by,
    node_days,
    k AS hardware_failures,
    k * scale AS failures_per_1000_node_days,
    scale * if(k IN (0, 1, 2, 3, 4), [0, 0.0253, 0.2422, 0.6187, 1.0899][k::INTEGER + 1], k * greatest(1 - 1 / (9 * k) - 1.96 / (3 * sqrt(k)), 0) ** 3) AS rate_low,
    scale * (k + 1) * (1 - 1 / (9 * (k + 1)) + 1.96 / (3 * sqrt(k + 1))) ** 3 AS rate_high,
    24 * node_days / nullif(k, 0) AS mtbf_hours,
    coalesce(users_hit, 0) AS users_hit,
    if(failures IS NULL, 0, lost_gpu_hours) AS lost_gpu_hours,
    repair_hours$verdict
FROM rates$suspects
ORDER BY $first $suspects_first hardware_failures DESC, $by
