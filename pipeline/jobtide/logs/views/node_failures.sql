-- One row per failure of a node's hardware: faults in its log, and attempts that the scheduler ended for their node.
-- Signs on the same nodes with short pauses are one failure. `nodes` has several if it is not known which one failed.
-- Uses: faults, gpu_allocations, job_faults, job_spans, node_states, short_host
WITH logged AS MATERIALIZED (
    SELECT * REPLACE (struck_until AS last_at) FROM faults WHERE cause = 'hardware' AND NOT is_corrected
), outages AS MATERIALIZED (
    SELECT
        cluster, short_host(node) AS node, state, planned, began_at,
        min(began_at) FILTER (state = 'UP') OVER (
            PARTITION BY cluster, node ORDER BY began_at ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING
        ) AS repaired_at
    FROM node_states
    QUALIFY state IN ('DOWN', 'DRAIN')
), crashes AS MATERIALIZED (
    SELECT cluster, run_key, counted_until AS "at", len(nodes) AS width, short_host(unnest(nodes)) AS node
    FROM job_spans WHERE state IN ('NODE_FAIL', 'BOOT_FAIL')
), evidence AS (
    SELECT
        *,
        EXISTS (FROM logged f WHERE (f.cluster, f.node) = (c.cluster, c.node) AND c."at" BETWEEN struck_at - INTERVAL 1 MINUTE AND last_at + 2 * $fatal_within) AS has_fault,
        (
            SELECT bool_and(planned IS TRUE) FROM outages o
            WHERE (o.cluster, o.node) = (c.cluster, c.node) AND abs(epoch(o.began_at - c."at")) <= 300
        ) AS was_planned,
        min(width) OVER together = 1 AS had_its_own, count(*) OVER together AS crashed
    FROM crashes c
    WINDOW together AS (PARTITION BY cluster, node ORDER BY "at" RANGE BETWEEN INTERVAL 1 MINUTE PRECEDING AND INTERVAL 1 MINUTE FOLLOWING)
), likeliest AS (
    FROM evidence
    QUALIFY rank() OVER (PARTITION BY run_key ORDER BY has_fault DESC, was_planned IS NULL, had_its_own DESC, crashed DESC) = 1
), signs AS (
    SELECT cluster, [node] AS nodes, struck_at AS "at", last_at, fault_id, kind, pci_address, gpu_index FROM logged
    UNION ALL BY NAME
    SELECT cluster, list(node ORDER BY node) AS nodes, "at", "at" AS last_at, run_key
    FROM likeliest WHERE has_fault OR was_planned IS NOT TRUE
    GROUP BY cluster, run_key, "at"
), numbered AS MATERIALIZED (
    SELECT *, countif(is_first) OVER (PARTITION BY cluster, nodes ORDER BY "at") AS number
    FROM (
        SELECT *, coalesce("at" > max(last_at) OVER earlier + INTERVAL 30 MINUTES, true) AS is_first
        FROM signs
        WINDOW earlier AS (PARTITION BY cluster, nodes ORDER BY "at", last_at ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
    )
), victims AS (
    -- An attempt is lost once, to the first failure that explains it.
    SELECT n.cluster, nodes, number, coalesce(n.run_key, j.run_key) AS victim
    FROM numbered n LEFT JOIN (FROM job_faults WHERE is_fatal) j USING (fault_id)
    WHERE victim IS NOT NULL
    QUALIFY row_number() OVER (PARTITION BY victim ORDER BY "at", nodes) = 1
), losses AS (
    SELECT v.cluster, v.nodes, number, count(*) AS jobs_killed, list_distinct(list(user_name)) AS users, sum(if(gpus = 0, 0, gpu_hours)) AS lost_gpu_hours
    FROM victims v
    JOIN job_spans ON run_key = victim
    LEFT JOIN (SELECT run_key, sum(gpu_hours) AS gpu_hours FROM gpu_allocations WHERE run_key IN (SELECT victim FROM victims) GROUP BY 1) USING (run_key)
    GROUP BY ALL
), failures AS (
    SELECT
        cluster, nodes, number, min("at") AS failed_at, max(last_at) AS last_at,
        -- A GPU's fault sets off those of its switch and its bus.
        coalesce(arg_min(kind, (pci_address IS NULL, "at")), 'node_fail') AS kind,
        arg_min(pci_address, "at") AS pci_address,
        arg_min_null(gpu_index, "at") FILTER (pci_address IS NOT NULL) AS gpu_index
    FROM numbered GROUP BY cluster, nodes, number
)
SELECT
    cluster, nodes, failed_at, kind, pci_address, gpu_index, coalesce(jobs_killed, 0) AS jobs_killed,
    coalesce(users, []) AS users, if(jobs_killed IS NULL, 0, lost_gpu_hours) AS lost_gpu_hours,
    (
        SELECT min(repaired_at) FROM outages o
        WHERE o.cluster = f.cluster AND [o.node] = f.nodes AND repaired_at > failed_at
            AND o.began_at BETWEEN failed_at - INTERVAL 5 MINUTES AND last_at + INTERVAL 1 HOUR
    ) AS repaired_at
FROM failures f LEFT JOIN losses USING (cluster, nodes, number)
