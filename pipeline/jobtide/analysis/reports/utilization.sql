/* Utilization: the CPU- and GPU-hours that existed, and how they divide into allocated, idle, down and powered off.
   It needs node polls, and counts a node from its first one. Before that, the config's capacity counts.
   What runs on a drained node is allocated; the rest is down.
   A partition means its nodes, whichever partition the jobs on them used. A node in several is in each of their rows,
   and counts once in any other grouping. CPUs, and GPUs that are known only as a total, are spread evenly over a job's
   nodes. A job whose nodes are unknown counts for its own partition. Suspended time counts for GPUs, and not for CPUs.
   The jobs of all schedds of an HTCondor pool count for the cluster that polls its nodes.
   With a filter on accounts or users, the allocated hours are only theirs, and the other figures do not change. */
WITH nodes AS (
    SELECT
        *,
        CASE len(gpu_types) WHEN 1 THEN gpu_types[1] END AS only_type,
        coalesce(len(gpu_types) > 1 AND len(gpu_types) = len(gpu_type_counts), false) AS is_mixed
    FROM (
        FROM node_capacity
        -- Stands for the unknown nodes of each partition's jobs.
        UNION ALL BY NAME
        SELECT cluster, 'UP' AS state, [partition] AS partitions, began_at, counted_until
        FROM (SELECT cluster, min(began_at) AS began_at, max(counted_until) AS counted_until FROM node_capacity GROUP BY cluster)
        JOIN (SELECT DISTINCT cluster, partition FROM jobs WHERE coalesce(len(nodes), 0) = 0 AND started_at IS NOT NULL) USING (cluster)
    )
    WHERE $cluster AND $node_partition AND meets(began_at, counted_until, $since, $until)
), stated AS (
    SELECT *, if(stated_partition IS NULL, NULL, [stated_partition]) AS partitions FROM $stated
), runs AS (
    SELECT
        cluster, run_key, partition, cpus, started_at, counted_until, coalesce($account AND $user, false) AS is_chosen,
        if(len(nodes) > 0, nodes, [NULL]) AS places,
        greatest(1 - coalesce(suspended_seconds / nullif(date_diff('second', started_at, counted_until), 0), 0), 0) AS running_share
    FROM in_pools('timed_runs')
    WHERE $cluster AND meets(started_at, counted_until, $since, $until) AND may_reach(ended_at, $since)
), shares AS (
    SELECT
        cluster, unnest(places) AS node, partition, is_chosen, started_at, counted_until AS left_at,
        'cpu' AS resource, NULL::VARCHAR AS gres_type, cpus * running_share / len(places) AS quantity
    FROM runs
    UNION ALL
    SELECT
        runs.cluster, unnest(if(node IS NULL, places, [node])), runs.partition, is_chosen, allocated_at, g.counted_until,
        'gpu', gres_type, 1 / if(node IS NULL, len(places), 1)
    FROM gpu_spans_within($since, $until) g
    JOIN runs USING (run_key)
), stretches AS (
    SELECT cluster, node, partitions, state, began_at, counted_until, 'cpu' AS resource, NULL::VARCHAR AS gres_type, cpus AS offered, 0 AS taken, false AS is_chosen
    FROM nodes
    WHERE cpus IS NOT NULL
    UNION ALL
    SELECT
        cluster, node, partitions, state, began_at, counted_until,
        'gpu', unnest(if(is_mixed, gpu_types, [only_type])), unnest(if(is_mixed, gpu_type_counts, [gpus])), 0, false
    FROM nodes
    WHERE gpus > 0
    UNION ALL
    SELECT
        nodes.cluster, nodes.node, partitions, state, greatest(started_at, began_at), least(left_at, counted_until),
        resource, if(resource = 'gpu', if(is_mixed OR nodes.node IS NULL, gres_type, only_type), NULL), 0, quantity, is_chosen
    FROM shares
    JOIN nodes ON nodes.cluster = shares.cluster
        AND coalesce(nodes.node, '/' || partitions[1], '/') = coalesce(shares.node, '/' || partition, '/')
        AND started_at < counted_until AND left_at > began_at
    UNION ALL
    SELECT cluster, NULL, partitions, 'UP', began_at, counted_until, unnest(['cpu', 'gpu']), NULL, unnest([cpus, gpus]), 0, false
    FROM stated
    UNION ALL
    SELECT
        stated.cluster, NULL, partitions, 'UP', greatest(started_at, began_at), least(left_at, counted_until),
        resource, NULL, if(if(resource = 'cpu', cpus, gpus) IS NULL, NULL, 0), quantity, is_chosen
    FROM shares
    JOIN stated ON stated.cluster = shares.cluster AND (stated_partition IS NULL OR lower(stated_partition) = lower(partition))
        AND started_at < counted_until AND left_at > began_at
), hours AS (
    SELECT
        cluster, node, unnest($partitions) AS partition, gres_type, day, month, quarter, year, resource, state,
        sum(offered * seconds) / 3600 AS offered,
        sum(taken * seconds) / 3600 AS taken,
        sum(if(is_chosen, taken, 0) * seconds) / 3600 AS chosen
    FROM (
        SELECT *, seconds_within(began_at, counted_until, since, until) AS seconds
        FROM stretches
        JOIN $periods ON meets(began_at, counted_until, since, until)
        WHERE offered IS NOT NULL
    )
    GROUP BY cluster, node, partitions, gres_type, day, month, quarter, year, resource, state
), totals AS (
    SELECT
        $by, resource, sum(offered) AS existed, sum(chosen) AS allocated,
        -- Sharing can allocate more than exists.
        greatest(sum(if(state = 'UP', offered - taken, 0)), 0) AS idle,
        greatest(sum(if(state IN ('DOWN', 'DRAIN'), offered - taken, 0)), 0) AS down,
        greatest(sum(if(state = 'OFF', offered - taken, 0)), 0) AS powered_off
    FROM hours
    WHERE $shown
    GROUP BY $by, resource
)
SELECT
    $by,
    sum(existed) FILTER (resource = 'cpu') AS cpu_hours,
    sum(allocated) FILTER (resource = 'cpu') AS allocated_cpu_hours,
    sum(idle) FILTER (resource = 'cpu') AS idle_cpu_hours,
    sum(down) FILTER (resource = 'cpu') AS down_cpu_hours,
    sum(powered_off) FILTER (resource = 'cpu') AS off_cpu_hours,
    allocated_cpu_hours / nullif(cpu_hours, 0) AS cpu_utilization,
    sum(existed) FILTER (resource = 'gpu') AS gpu_hours,
    sum(allocated) FILTER (resource = 'gpu') AS allocated_gpu_hours,
    sum(idle) FILTER (resource = 'gpu') AS idle_gpu_hours,
    sum(down) FILTER (resource = 'gpu') AS down_gpu_hours,
    sum(powered_off) FILTER (resource = 'gpu') AS off_gpu_hours,
    allocated_gpu_hours / nullif(gpu_hours, 0) AS gpu_utilization
FROM totals
GROUP BY $by
ORDER BY $first $by
