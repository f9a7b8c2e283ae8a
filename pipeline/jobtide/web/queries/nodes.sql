-- The nodes at a moment or, with none, as last reported. A cluster whose data ends before `oldest` has none.
SELECT cluster, node, state, reason, began_at, planned, cpus, gpus, gpu_types, memory_bytes, partitions
FROM node_states
SEMI JOIN (FROM coverage WHERE known_until >= $oldest) USING (cluster)
WHERE $cluster AND $node_partition AND $nodes AND NOT inferred
    AND if($moment IS NULL, ended_at IS NULL, began_at <= $moment AND coalesce($moment < ended_at, true))
ORDER BY list_position(['DOWN', 'DRAIN', 'OFF', 'UP'], state), cluster, regexp_replace(node, '\d+$', ''), length(node), node
