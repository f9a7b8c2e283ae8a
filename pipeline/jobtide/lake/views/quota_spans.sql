-- One row per sample of a limit or a fair share, with the time for which it stood.
-- Uses: coverage, quota_events
SELECT
    cluster, qos, account, user_name, partition, limit_name, blocks_as, allowed, used,
    shares, allotted_share, usage, usage_share, fair_share, occurred_at AS began_at,
    lead(occurred_at) OVER (PARTITION BY cluster, qos, account, user_name, partition, limit_name ORDER BY occurred_at) AS ended_at,
    -- All that still holds is sampled again each week.
    coalesce(ended_at, least(greatest(known_until, max(occurred_at) OVER (PARTITION BY cluster)), occurred_at + INTERVAL 8 DAYS)) AS counted_until
FROM quota_events LEFT JOIN coverage USING (cluster)
