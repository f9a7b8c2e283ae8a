-- What each attempt held of each node, device and cluster. Where the records leave that open, it is the least possible.
-- `load` is its share of what the place can give, in billionths, so that rounding never makes a full place too full.
CREATE OR REPLACE TEMP TABLE audited_holdings AS
WITH polled AS (
    SELECT
        cluster, node, epoch_ms(occurred_at) // 1000 AS polled_at, gpus,
        cpus * if(scheduler IN $slots_per_partition, greatest(len(partitions), 1), 1) AS cpus
    FROM node_events
    WHERE node_events.cpus > 0
), sizes AS MATERIALIZED (
    -- A node grows some time before a poll shows it, and its jobs go on when it shrinks. So an attempt is measured
    -- against the most that the node has had since its start.
    SELECT
        cluster, node, node_cpus, node_gpus,
        if(row_number() OVER by_time = 1, 0, first_at) AS since, lead(first_at, 1, $never) OVER by_time AS until
    FROM (
        SELECT cluster, node, node_cpus, node_gpus, min(polled_at) AS first_at
        FROM (
            SELECT cluster, node, polled_at, max(cpus) OVER later AS node_cpus, max(gpus) OVER later AS node_gpus
            FROM polled
            WINDOW later AS (PARTITION BY cluster, node ORDER BY polled_at DESC)
        )
        GROUP BY ALL
    )
    WINDOW by_time AS (PARTITION BY cluster, node ORDER BY first_at)
), cluster_sizes AS (
    SELECT cluster, sum(node_cpus) AS all_cpus, if(count(node_gpus) = count(*), sum(node_gpus), NULL) AS all_gpus
    FROM sizes WHERE since = 0 GROUP BY cluster
), sharing AS MATERIALIZED (
    SELECT hash(run_key) AS run FROM stored_jobs WHERE shares_cpus AND may_reach(ended_at, $since)
), runs AS NOT MATERIALIZED (
    -- Each turn is one more holder that a CPU or GPU may have.
    SELECT
        run, coalesce(pool, cluster) AS cluster, scheduler, nodes, cpus, began,
        -- It takes two polls to find that a job has vanished.
        if(ongoing, ended - $unconfirmed, ended) AS ended,
        if(run IN (FROM sharing), $any_turns, $cpu_turns) AS cpu_turns,
        if(scheduler IN $shared_gpus, $any_turns, $gpu_turns) AS gpu_turns
    FROM (
        FROM audited LEFT JOIN pools USING (cluster)
        WHERE audited_seconds(began, ended) > 0 AND ended - began > $slack
    )
), placed AS MATERIALIZED (
    SELECT run, r.cluster, r.node, node_count, scheduler, cpus, began, ended, cpu_turns, node_cpus, node_gpus
    FROM (
        SELECT run, cluster, scheduler, cpus, began, ended, cpu_turns, len(nodes) AS node_count, unnest(nodes) AS node
        FROM runs SEMI JOIN cluster_sizes USING (cluster)
    ) r
    LEFT JOIN sizes s ON s.cluster = r.cluster AND s.node = r.node AND began >= since AND began < until
), spread AS MATERIALIZED (
    SELECT
        run,
        if(count(node_cpus) = count(*), sum(node_cpus), NULL) AS own_cpus,
        if(count(node_gpus) = count(*), sum(node_gpus), NULL) AS own_gpus
    FROM placed WHERE node_count > 1 GROUP BY run
), strays AS MATERIALIZED (
    SELECT DISTINCT cluster, run FROM placed WHERE node_cpus IS NULL
), devices AS MATERIALIZED (
    SELECT
        run, cluster, node, coalesce(gpu_index::VARCHAR, gpu_id) AS device, gpu_turns, r.began AS started,
        epoch_ms(allocated_at) // 1000 AS began, least(epoch_ms(counted_until) // 1000, r.ended) AS ended
    FROM (SELECT * EXCLUDE (cluster), hash(run_key) AS run FROM gpu_spans_within($since, $until))
    JOIN runs r USING (run)
), gpus AS MATERIALIZED (
    SELECT run, cluster, node, started, began, ended, gpu_turns, count(*) AS quantity FROM devices GROUP BY ALL
), gpus_on_nodes AS (
    SELECT run, g.cluster, g.node, began, ended, gpu_turns, quantity, node_gpus
    FROM gpus g
    JOIN sizes s ON s.cluster = g.cluster AND s.node = g.node AND started >= since AND started < until
    UNION ALL
    SELECT run, g.cluster, p.node, g.began, g.ended, gpu_turns, quantity - (own_gpus - node_gpus), node_gpus
    FROM (FROM gpus WHERE node IS NULL) g JOIN spread USING (run) JOIN placed p USING (run)
    WHERE scheduler NOT IN $partial_node_lists
), inside AS NOT MATERIALIZED (
    -- If some attempts ran on nodes that were never polled, then so may any that names no node.
    FROM runs JOIN cluster_sizes USING (cluster)
    WHERE run NOT IN (SELECT run FROM strays) AND (len(nodes) > 0 OR cluster NOT IN (SELECT cluster FROM strays))
), held AS (
    SELECT
        false AS is_gpu, cluster, node, NULL AS device, run, began, ended, node_cpus AS size, cpu_turns AS turns,
        CASE
            WHEN scheduler IN $partial_node_lists THEN least(cpus, 1)
            WHEN node_count = 1 THEN cpus
            ELSE greatest(cpus - (own_cpus - node_cpus), least(cpus // node_count, 1))
        END AS quantity
    FROM placed LEFT JOIN spread USING (run) WHERE cpus > 0
    UNION ALL SELECT true, cluster, node, NULL, run, began, ended, node_gpus, gpu_turns, quantity FROM gpus_on_nodes
    UNION ALL SELECT true, cluster, node, device, run, began, ended, 1, gpu_turns, 1 FROM devices
    WHERE device IS NOT NULL AND node IS NOT NULL
    UNION ALL SELECT false, cluster, NULL, NULL, run, began, ended, all_cpus, cpu_turns, cpus FROM inside
    UNION ALL SELECT true, g.cluster, NULL, NULL, run, g.began, g.ended, all_gpus, g.gpu_turns, quantity
    FROM gpus g JOIN inside USING (run)
)
SELECT
    hash(is_gpu, cluster, node, device) AS place, is_gpu, node, device, run,
    greatest(began, $first - $slack) AS began, least(ended, $last + $slack) AS ended, quantity::BIGINT AS quantity, size::BIGINT AS size,
    -- No one attempt can hold more than there is, whatever may be shared.
    floor($full * quantity::DOUBLE / greatest(size, 0.5) / if(quantity > size, 1, turns))::BIGINT AS whole_load,
    -- A suspended attempt may have lent out all that it held.
    if(s.run IS NULL OR quantity > size, whole_load, 0) AS load,
    if(load < whole_load, s.seconds, NULL) AS lent_seconds, NULL::UBIGINT AS copy_of
FROM held LEFT JOIN audited_suspensions s USING (run)
WHERE quantity > 0 AND size IS NOT NULL AND held.ended - held.began > $slack;

-- But it lent that only for as long as it was suspended. So its places are judged once more, with its whole load.
INSERT INTO audited_holdings
SELECT * REPLACE (hash(place, 'copy') AS place, if(lent_seconds > 0, whole_load, load) AS load, place AS copy_of)
FROM audited_holdings WHERE place IN (SELECT place FROM audited_holdings WHERE lent_seconds > 0)
