/* GPU-hours that were free, on nodes that were up, while a job that asked for GPUs waited and was not on hold.
   It does not check whether that job would have fitted. It needs node polls, and counts only from the first one.
   GPUs known only as a total over several nodes are spread evenly over those nodes.
   The filters choose the waiting jobs; a filter on partitions also chooses the nodes. */
WITH attempts AS (
    FROM in_pools('job_spans')
    WHERE $cluster AND gpus > 0 AND meets(queued_at, counted_until, $since, $until) AND may_reach(ended_at, $since)
), waits AS (
    SELECT cluster, run_key, queued_at, coalesce(started_at, counted_until) AS left_at
    FROM attempts
    WHERE $jobs AND (started_at IS NOT NULL OR NOT ran)
), pending AS (
    SELECT
        waits.cluster, left_at,
        coalesce(regexp_matches(reason, $hold_pattern), false) AS held,
        greatest(occurred_at, queued_at) AS began_at,
        least(lead(occurred_at) OVER (PARTITION BY run_key ORDER BY occurred_at, revision), left_at) AS ended_at
    FROM attempt_events
    JOIN waits USING (run_key)
    WHERE to_state = 'PENDING'
), steps AS (
    SELECT cluster, unnest([queued_at, left_at]) AS moment, unnest([1, -1]) AS step FROM waits
    UNION ALL
    SELECT cluster, unnest([began_at, ended_at]), unnest([-1, 1]) FROM pending WHERE held AND began_at < ended_at
    UNION ALL
    SELECT cluster, TIMESTAMPTZ '-infinity', 0 FROM coverage
), queue AS (
    SELECT
        cluster, moment,
        sum(sum(step)) OVER by_time > 0 AS waiting,
        lead(moment) OVER by_time AS next_moment
    FROM steps
    GROUP BY cluster, moment
    WINDOW by_time AS (PARTITION BY cluster ORDER BY moment)
), clock AS (
    -- A clock that runs only within the period, and only while a job waits.
    SELECT
        *,
        if(waiting, seconds_within(moment, next_moment, $since, $until), 0) AS runs_for,
        sum(runs_for) OVER (PARTITION BY cluster ORDER BY moment) - runs_for AS reading
    FROM queue
), up AS (
    FROM node_states WHERE $cluster AND $node_partition AND state = 'UP' AND gpus > 0
), shares AS (
    SELECT
        attempts.cluster, unnest(if(node IS NULL, nodes, [node])) AS node, allocated_at, g.counted_until,
        count(*) / if(g.node IS NULL, len(nodes), 1) AS gpus
    FROM gpu_spans g
    JOIN attempts USING (run_key)
    WHERE allocated_at IS NOT NULL
    GROUP BY attempts.cluster, run_key, g.node, nodes, allocated_at, g.counted_until
), stretches AS (
    SELECT cluster, node, began_at, counted_until, gpus AS offered, 0 AS taken FROM up
    UNION ALL
    SELECT cluster, node, greatest(allocated_at, began_at), least(s.counted_until, up.counted_until), 0, s.gpus
    FROM shares s
    JOIN up USING (cluster, node)
    WHERE allocated_at < up.counted_until AND s.counted_until > began_at
), edges AS (
    SELECT *, unnest([greatest(began_at, since), least(counted_until, until)]) AS edge, unnest([-1, 1]) AS sign
    FROM stretches
    JOIN $periods ON meets(began_at, counted_until, since, until)
), per_node AS (
    SELECT
        edges.cluster, node, since, sum(offered * waited) AS offered_seconds, sum(taken * waited) AS taken_seconds
    FROM (
        SELECT edges.*, sign * (reading + if(waiting, seconds_within(moment, edge, $since, $until), 0)) AS waited
        FROM edges
        ASOF JOIN clock ON edges.cluster = clock.cluster AND edge >= moment
    ) edges
    GROUP BY ALL
), per_cluster AS (
    SELECT cluster, since, day, month, quarter, year, sum(if(waiting, seconds_within(moment, next_moment, since, until), 0)) AS waiting_seconds
    FROM clock
    JOIN $periods ON meets(moment, coalesce(next_moment, 'infinity'), since, until)
    WHERE cluster IN (SELECT cluster FROM attempts UNION SELECT cluster FROM up)
    GROUP BY ALL
)
SELECT
    $by,
    max(waiting_seconds) / 3600 AS waiting_hours,
    sum(offered_seconds) / 3600 AS available_gpu_hours,
    -- Sharing can put more jobs on a node than it has GPUs.
    sum(offered_seconds - least(taken_seconds, offered_seconds)) / 3600 AS idle_gpu_hours,
    idle_gpu_hours / nullif(available_gpu_hours, 0) AS idle_share
FROM per_cluster
LEFT JOIN per_node USING (cluster, since)
GROUP BY $by
ORDER BY $first idle_gpu_hours DESC NULLS LAST, $by
