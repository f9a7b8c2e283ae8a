/* For each GPU that was held long enough: when it had been idle for $after ms, and when work on it began again.
   A pause in the samples, or a suspension, starts the count again. Times are in milliseconds. */
WITH $spans, holdings AS MATERIALIZED (
    SELECT *, outcome = 'running' AND released_at IS NULL AS is_held
    FROM gpu_holdings($opens // 86400000 - 1, $closes // 86400000, 'extended')
    WHERE position IS NOT NULL AND began < $closes AND ended - began >= $after AND (is_held OR ended >= $opens)
), suspensions AS (
    SELECT run_key, epoch_ms(occurred_at) AS began, to_state, lead(epoch_ms(occurred_at)) OVER by_time AS ended
    FROM job_events
    SEMI JOIN holdings USING (run_key)
    WHERE occurred_at >= (SELECT min(allocated_at) FROM holdings) AND type IN ('job.seen', 'job.state_changed')
    WINDOW by_time AS (PARTITION BY run_key ORDER BY occurred_at, revision)
    QUALIFY to_state = 'SUSPENDED'
), samples AS (
    SELECT holding, h.run_key, h.began, epoch_ms(sampled_at) AS millis, util_percent >= $idle_below AS is_busy
    FROM gpu_samples s
    JOIN holdings h ON s.cluster = h.cluster AND s.node = host AND h.began < epoch_ms(sampled_at) AND epoch_ms(sampled_at) <= h.ended
    WHERE sampled_at BETWEEN $since AND $until AND util_percent IS NOT NULL
        AND gpu_position(devices, s.gpu_index, minor_number, mig_instance) = position
), paced AS (
    SELECT s.*, millis - coalesce(lag(millis) OVER (PARTITION BY holding ORDER BY millis), s.began) > $reach_millis AS follows_pause
    FROM samples s
    ANTI JOIN suspensions p ON s.run_key = p.run_key AND p.began <= millis AND millis <= coalesce(p.ended, millis)
), counted AS (
    SELECT
        *,
        coalesce(max(millis) FILTER (is_busy OR follows_pause) OVER so_far, began) AS idle_since,
        coalesce(max(millis) FILTER (is_busy) OVER earlier, greatest(began, $opens)) AS worked_at
    FROM paced
    WINDOW
        so_far AS (PARTITION BY holding ORDER BY millis ROWS UNBOUNDED PRECEDING),
        earlier AS (PARTITION BY holding ORDER BY millis ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
), histories AS (
    SELECT
        holding,
        list(reached_at) FILTER (reached_at IS NOT NULL) AS idle_at,
        list(resumed_at) FILTER (resumed_at IS NOT NULL) AS resumed_at,
        max(last_at) FILTER (reached_at IS NOT NULL) AS last_idle_at, max(busy_at) AS last_busy_at
    FROM (
        SELECT
            holding, min(millis) FILTER (millis - idle_since >= $after) AS reached_at, max(millis) AS last_at,
            min(millis) FILTER (is_busy AND millis - worked_at >= $after) AS resumed_at, max(millis) FILTER (is_busy) AS busy_at
        FROM counted
        GROUP BY holding, idle_since
    )
    GROUP BY holding
)
SELECT
    cluster, run_key, job_id, display_id, user_name, account, partition, qos, node, gres_type,
    node || ':' || position AS gpu, is_held, ended, histories.* EXCLUDE (holding)
FROM holdings
LEFT JOIN histories USING (holding)
ORDER BY run_key, node, position
