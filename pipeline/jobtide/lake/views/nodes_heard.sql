-- When each cluster's nodes were last heard of.
-- Uses: node_events, source_events
SELECT cluster, max(heard_at) AS heard_at
FROM (
    SELECT cluster, observed_at AS heard_at FROM node_events
    UNION ALL SELECT cluster, since FROM source_events SEMI JOIN node_events USING (cluster, source) WHERE type = 'source.heartbeat'
)
GROUP BY cluster
