FROM node_states
WHERE $cluster AND state <> 'UP' AND NOT inferred AND began_at <= $until AND coalesce(ended_at > $since, true) AND $nodes
ORDER BY ended_at DESC NULLS FIRST, began_at DESC, node
LIMIT $most
