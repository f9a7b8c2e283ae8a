-- One row per cluster that polls no nodes and runs its jobs on those of another, as the schedds of an HTCondor pool do.
-- Uses: jobs, node_events
WITH polled AS (
    SELECT DISTINCT cluster AS pool, node FROM node_events WHERE scheduler IN $sharing_nodes
), used AS (
    SELECT DISTINCT cluster, unnest(nodes) AS node FROM jobs
    WHERE scheduler IN $sharing_nodes AND cluster NOT IN (SELECT pool FROM polled)
)
SELECT cluster, pool FROM used JOIN polled USING (node)
GROUP BY cluster, pool
QUALIFY row_number() OVER (PARTITION BY cluster ORDER BY count(*) DESC, pool) = 1
