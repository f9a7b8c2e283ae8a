WITH open AS MATERIALIZED (
    SELECT hash(run_key) AS run, cluster, epoch(last_seen_at)::BIGINT AS seen_at, listed_by, is_presumed, source_rank
    FROM stored_jobs WHERE ended_at IS NULL
), polls AS (
    -- The newest poll that changed something. A file without a date counts as no newer than what it reports.
    SELECT cluster, epoch(max(least(observed_at, reported_at)))::BIGINT AS polled_at
    FROM job_events SEMI JOIN (SELECT cluster, unnest(listed_by) AS source FROM open) USING (cluster, source)
    WHERE observed_at >= $since
    GROUP BY cluster
), unlisted AS (
    -- Accounting or a log has lost the end.
    SELECT cluster, 'attempts are billed as running, and the polls of the queue do not list them' AS problem, run, began, ended
    FROM audited JOIN open USING (cluster, run) JOIN polls USING (cluster)
    WHERE len(listed_by) = 0 AND state IN ('RUNNING', 'SUSPENDED') AND began < polled_at - 3600
        AND ended > polled_at - if(is_presumed, $slack, 0)
), unseen AS (
    -- An export tells only of its own moment.
    SELECT cluster, 'attempts are billed for over a day after they were last seen' AS problem, run, seen_at AS began, ended
    FROM audited JOIN open USING (cluster, run)
    WHERE source_rank = $accounting AND is_presumed IS NOT true AND coalesce(len(listed_by), 0) = 0 AND ended - seen_at > 86400
), outages AS MATERIALIZED (
    SELECT cluster, node, epoch(began_at)::BIGINT AS down_at, epoch(counted_until)::BIGINT AS up_at
    FROM node_states WHERE state = 'DOWN' AND counted_until > began_at + INTERVAL 1 DAY AND counted_until > $since
), on_dead_nodes AS MATERIALIZED (
    SELECT a.cluster, node, down_at, up_at, run, began, ended, state
    FROM audited a JOIN outages o ON o.cluster = a.cluster AND node = nodes[1] AND began < up_at AND ended > down_at
    WHERE len(nodes) = 1
), stranded AS (
    -- A job that completes has outlived a broken connection, and one that starts shows that the node was back.
    SELECT cluster, 'attempts are billed for over a day in which their node was down' AS problem, run,
        down_at AS began, least(ended, up_at) AS ended
    FROM on_dead_nodes d
    QUALIFY max(d.began) OVER (PARTITION BY cluster, node, down_at) <= down_at
        AND state <> 'COMPLETED' AND least(d.ended, up_at) - down_at > 86400
)
SELECT
    l.cluster, problem, display_id, l.began, l.ended,
    cpus * audited_seconds(l.began, l.ended) AS cpu_seconds, gpus * audited_seconds(l.began, l.ended) AS gpu_seconds
FROM (FROM unlisted UNION ALL FROM unseen UNION ALL FROM stranded) l
JOIN audited USING (run)
WHERE audited_seconds(l.began, l.ended) > 0
