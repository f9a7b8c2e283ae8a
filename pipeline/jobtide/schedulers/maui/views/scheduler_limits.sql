-- One row per compile-time limit, as the newest header gives it.
-- Uses: config_events
SELECT cluster, name, try_cast(value AS BIGINT) AS value, occurred_at AS updated_at
FROM config_events
WHERE kind = 'limit' AND type <> 'config.exceeded'
QUALIFY row_number() OVER (PARTITION BY cluster, name ORDER BY occurred_at DESC, revision DESC) = 1
