node_types AS MATERIALIZED (
    $node_types
), runs AS MATERIALIZED (
    SELECT cluster, unnest(nodes) AS name, started_at AS began, counted_until AS ended, len(nodes) AS width
    FROM timed_runs WHERE $cluster AND meets(started_at, counted_until, $since, $until) AND may_reach(ended_at, $since)
), spans AS MATERIALIZED (
    SELECT cluster, name, began, ended, width FROM runs
    -- A saved poll that shows no change leaves no trace, but a later fault shows that the cluster was still watched.
    UNION ALL SELECT cluster, node, began_at, greatest(counted_until, if(counted_until = known_until, logged_until, NULL)), 0
    FROM node_capacity JOIN coverage USING (cluster)
    LEFT JOIN (SELECT cluster, max(last_at) AS logged_until FROM fault_events GROUP BY 1) USING (cluster)
    WHERE $cluster AND state IN ('UP', 'DRAIN')
    -- In a cluster that has nothing but logs, each of its nodes counts from the first line to the last.
    UNION ALL SELECT cluster, node, min(min(logged_at)) OVER whole, max(max(logged_at)) OVER whole, 0 FROM $only_logs
    GROUP BY cluster, node WINDOW whole AS (PARTITION BY cluster)
), unshared AS (
    -- Each span keeps the part that no earlier one covers.
    SELECT
        cluster, node, width, began, ended,
        greatest(began, max(ended) OVER earlier) AS watched_from,
        greatest(began, max(ended) FILTER (width > 0) OVER earlier) AS busy_from
    FROM spans JOIN (SELECT name, short_host(name) AS node FROM (SELECT DISTINCT name FROM spans)) USING (name)
    WINDOW earlier AS (PARTITION BY cluster, node ORDER BY began, ended, width ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
), watched AS (
    SELECT
        cluster, node, day, month, quarter, year,
        -- Subtracting the times themselves is several times slower.
        sum(greatest(epoch(least(ended, until)) - epoch(greatest(watched_from, since)), 0)) / 86400 AS node_days,
        sum(if(width = 0, 0, greatest(epoch(least(ended, until)) - epoch(greatest(busy_from, since)), 0))) / 86400 AS busy_days,
        sum(width * (epoch(least(ended, until)) - epoch(greatest(began, since)))) / 86400 AS joint_days
    FROM unshared JOIN $periods ON began < until AND ended > since
    GROUP BY ALL
)
