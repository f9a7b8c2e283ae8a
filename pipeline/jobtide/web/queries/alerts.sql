SELECT cluster, rule, severity, summary, user_name, fired_at, resolved_at, status
FROM (
    SELECT
        *,
        CASE
            WHEN is_notice THEN 'notice' WHEN resolved_at IS NOT NULL THEN 'resolved'
            WHEN silence_id IN $silences THEN 'silenced' ELSE 'open'
        END AS status,
        if(is_notice, fired_at, coalesce(resolved_at, 'infinity')) AS last_at
    FROM alerts
)
WHERE ($cluster OR cluster = 'all') AND $chosen
ORDER BY $order fired_at DESC, entity
