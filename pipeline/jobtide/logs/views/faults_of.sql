-- The rows of `job_faults` for these rows of `job_spans`. A scheduler's times are whole seconds.
-- Parameters: attempts
-- Uses: faults, gpu_serial, gpu_spans, gres_events, short_host
TABLE
WITH incidents AS MATERIALIZED (
    SELECT *, date_trunc('second', struck_at) AS since, date_trunc('second', struck_until) AS until FROM faults
), runs AS MATERIALIZED (
    SELECT cluster, run_key, job_id, display_id, user_name, account, partition, state, sluid, gpus, nodes, started_at, ended_at, counted_until,
        -- A log may be ahead of the last poll.
        if(ongoing, counted_until + $fatal_within, counted_until) AS ran_until
    FROM query_table(attempts)
    WHERE started_at <= (SELECT max(last_at) + INTERVAL 1 MINUTE FROM incidents)
        AND counted_until >= (SELECT min(began_at) - $fatal_within FROM incidents)
), placed AS MATERIALIZED (
    SELECT cluster, run_key, sluid, started_at, ran_until, unnest(nodes) AS name FROM runs
), hosts AS (
    SELECT name, short_host(name) AS node FROM (SELECT DISTINCT name FROM placed)
), named AS MATERIALIZED (
    SELECT DISTINCT fault_id, run_key
    FROM incidents f
    JOIN (SELECT *, unnest([split_part(job_id, '.', 1), sluid]) AS name FROM runs) r
        ON r.cluster = f.cluster AND r.name = split_part(named_job, '.', 1)
    WHERE started_at <= last_at + INTERVAL 1 MINUTE AND ran_until >= since - INTERVAL 1 MINUTE
        AND coalesce(node IN list_transform(nodes, lambda each: short_host(each)), true)
    -- The clocks may differ, and a requeued job may start again at once.
    QUALIFY row_number() OVER (PARTITION BY fault_id ORDER BY greatest(started_at - since, since - ran_until), run_key) = 1
), present AS MATERIALIZED (
    SELECT fault_id, run_key, cluster, name, gpu_index, gpu_uuids, pci_address, since
    FROM placed JOIN hosts USING (name) JOIN incidents USING (cluster, node)
    WHERE started_at < until AND ran_until >= since
        -- A SLUID may be that of any attempt whose own is unknown.
        AND (named_job IS NULL OR (regexp_full_match(named_job, 's\w{13}') AND sluid IS NULL AND fault_id NOT IN (SELECT fault_id FROM named)))
), by_gpu AS (
    SELECT
        fault_id, run_key,
        bool_or(CASE
            WHEN g.node <> name OR g.released_at < since THEN false
            WHEN g.gpu_id IS NOT NULL AND len(gpu_uuids) > 0
                THEN len(list_filter(gpu_uuids, lambda each: starts_with(each, gpu_serial(g.gpu_id)))) > 0
            ELSE g.gpu_index = p.gpu_index
        END) FILTER (g.node IS NOT NULL) AS holds,
        bool_and(coalesce(g.node <> name OR (g.gpu_id IS NOT NULL AND len(gpu_uuids) > 0) OR g.gpu_index + p.gpu_index >= 0, false)) AS is_known
    FROM present p JOIN gpu_spans g USING (run_key)
    WHERE pci_address IS NOT NULL
    GROUP BY ALL
), links AS (
    SELECT *, 'cgroup' AS link FROM named
    UNION ALL
    SELECT fault_id, run_key, if(holds, 'gpu', 'node')
    FROM present p JOIN runs USING (cluster, run_key) LEFT JOIN by_gpu USING (fault_id, run_key)
    WHERE pci_address IS NULL OR holds OR NOT coalesce(is_known, gpus = 0
        -- Some sites do not track their GPUs, and a job with a share of one counts none.
        AND cluster IN (SELECT DISTINCT cluster FROM gpu_spans)
        AND run_key NOT IN (SELECT run_key FROM gres_events WHERE gres_name IN ('shard', 'mps')), false)
), judged AS (
    SELECT
        *,
        coalesce(
            state IN $fatal_endings AND NOT is_corrected
            -- A scheduler takes minutes to give up on a node.
            AND counted_until <= struck_until + $fatal_within * if(state = 'NODE_FAIL', 2, 1)
            AND (state <> 'OUT_OF_MEMORY' OR kind = 'oom_kill')
            AND (cause <> 'user' OR state NOT IN ('NODE_FAIL', 'BOOT_FAIL'))
            AND (kind <> 'link_down' OR state <> 'FAILED' OR len(nodes) > 1),
            false
        ) AS may_be_fatal
    FROM links JOIN runs USING (run_key) JOIN (SELECT * EXCLUDE (cluster) FROM incidents) USING (fault_id)
)
SELECT
    fault_id, run_key, job_id, link,
    -- A program's own fault ends one job at most.
    may_be_fatal AND NOT (cause = 'user' AND link = 'node' AND row_number() OVER by_end > 1) AS is_fatal,
    cluster, display_id, user_name, account, partition, node, kind, code, cause, pci_address, gpu_index, struck_at, description, advice
FROM judged
WINDOW by_end AS (PARTITION BY fault_id ORDER BY may_be_fatal DESC, state <> 'OUT_OF_MEMORY', counted_until, run_key)
