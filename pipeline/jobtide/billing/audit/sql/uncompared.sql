-- For each cluster, the attempts of the period, and those that the checks of capacity have to leave out.
WITH polled AS (
    SELECT DISTINCT cluster, node FROM node_events WHERE cpus > 0
), runs AS MATERIALIZED (
    SELECT run, cluster, coalesce(pool, cluster) AS place, display_id, nodes
    FROM audited LEFT JOIN pools USING (cluster)
    WHERE meets(began, ended, $first, $last)
), strays AS MATERIALIZED (
    SELECT run, place, min(r.node) AS node
    FROM (SELECT run, place, unnest(nodes) AS node FROM runs) r
    ANTI JOIN polled p ON p.cluster = r.place AND p.node = r.node
    GROUP BY ALL
)
SELECT
    cluster, count(*) AS attempts, place IN (SELECT cluster FROM polled) AS has_nodes,
    count(node) AS strays, min(node) AS stray_node,
    count(*) FILTER (coalesce(len(nodes), 0) = 0 AND place IN (SELECT place FROM strays)) AS unplaced,
    count(*) FILTER (run IN (SELECT run FROM audited_suspensions WHERE seconds IS NULL)) AS suspended
FROM runs LEFT JOIN strays USING (run, place)
WHERE $cluster
GROUP BY cluster, place ORDER BY cluster
