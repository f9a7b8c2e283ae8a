(cluster, node) IN (
        SELECT (cluster, short_host(unnest(nodes))) FROM timed_runs WHERE $jobs AND meets(started_at, counted_until, $since, $until)
        UNION ALL SELECT (cluster, short_host(node)) FROM node_capacity WHERE $is_for_all AND $node_partition
    )
