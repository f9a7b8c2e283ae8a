/* Downtime: the hours within the period for which nodes were down, drained or powered off, and why.
   Each period in one state is an outage, so a node that is drained and then down has two.
   An outage that has not ended counts up to the lake's last update. A deleted node counts until its deletion.
   With a filter on accounts or users, it covers the nodes that their jobs ran on in the period. */
WITH outages AS (
    SELECT *, seconds_within(began_at, counted_until, since, until) AS seconds
    FROM node_states
    JOIN $periods ON meets(began_at, counted_until, since, until)
    WHERE $cluster AND $node_partition AND state <> 'UP' AND NOT inferred AND ($is_for_all OR (cluster, node) IN (
        SELECT (cluster, unnest(nodes)) FROM timed_runs WHERE $account AND $user AND meets(started_at, counted_until, $since, $until) AND may_reach(ended_at, $since)
    ))
)
SELECT
    $by,
    count(*) AS outages,
    count(*) FILTER (ended_at IS NULL OR ended_at > until) AS unresolved,
    sum(seconds) / 3600 AS downtime_hours,
    sum(if(state = 'DOWN', seconds, 0)) / 3600 AS down_hours,
    sum(if(state = 'DRAIN', seconds, 0)) / 3600 AS drain_hours,
    sum(if(state = 'OFF', seconds, 0)) / 3600 AS off_hours,
    sum(seconds * gpus) / 3600 AS gpu_hours,
    nullif(list_sort(list_distinct(flatten(list(outages.reasons)))), []) AS reasons
FROM outages
GROUP BY ALL
ORDER BY $first downtime_hours DESC, $by
