-- The mean of each level over each slice of the period, from the moments at which it steps up or down.
WITH attempts AS (
    SELECT queued_at, started_at, counted_until, ran, coalesce(task_count, 1) AS tasks FROM job_spans
    WHERE $jobs AND queued_at < $until AND counted_until > $since AND may_reach(ended_at, $since)
), periods (series, began_at, ended_at, weight) AS (
    SELECT 'waiting', queued_at, coalesce(started_at, counted_until), tasks FROM attempts WHERE started_at IS NOT NULL OR NOT ran
    UNION ALL SELECT 'running', started_at, counted_until, 1 FROM attempts
    UNION ALL SELECT 'held', allocated_at, counted_until, 1 FROM gpu_spans WHERE $jobs AND may_reach(released_at, $since)
    UNION ALL SELECT 'up', began_at, counted_until, if(state = 'UP', gpus, 0) FROM node_states WHERE $cluster AND $node_partition AND gpus > 0
), steps AS (
    SELECT
        series, unnest([weight, -weight]) AS step,
        (epoch(unnest([greatest(began_at, $since), least(ended_at, $until)])) - epoch($since)) / $width AS at_slice
    FROM periods
    WHERE began_at < $until AND ended_at > $since
), sliced AS (
    SELECT series, floor(at_slice)::INT AS slice, sum(step) AS net_step, sum(step * (at_slice - floor(at_slice))) AS missed
    FROM steps
    GROUP BY ALL
), means AS (
    SELECT
        series, slice,
        sum(coalesce(net_step, 0)) OVER by_time - coalesce(missed, 0) AS mean,
        count(net_step) FILTER (missed = 0) OVER by_time + count(net_step) OVER earlier > 0 AS begun
    FROM (SELECT DISTINCT series FROM sliced)
    CROSS JOIN range($slices) AS slices (slice)
    LEFT JOIN sliced USING (series, slice)
    WINDOW
        by_time AS (PARTITION BY series ORDER BY slice),
        earlier AS (by_time ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
)
-- Before the first node poll, how many GPUs were up is unknown.
SELECT series, list(if(begun OR series <> 'up', round(mean, 2), NULL) ORDER BY slice) AS means FROM means GROUP BY series
