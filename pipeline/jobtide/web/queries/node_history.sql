SELECT
    cluster, node, if(inferred, 'not listed', state) AS state, reason, reasons, began_at, ended_at, counted_until, cpus, gpus,
    gpu_types, memory_bytes, partitions, date_diff('second', began_at, counted_until) AS outage_seconds,
    if(state = 'UP', NULL, coalesce(jobs_lost, 0)) AS jobs_lost
FROM (
    FROM node_states
    WHERE $cluster AND $node_partition AND $nodes AND began_at <= $until AND coalesce(ended_at > $since, counted_until >= $since)
)
LEFT JOIN (SELECT cluster, node, outage_at AS began_at, count(*) AS jobs_lost FROM lost_jobs GROUP BY ALL) USING (cluster, node, began_at)
ORDER BY ended_at DESC NULLS FIRST, began_at DESC, node, cluster
