/* The scheduler's own fair shares, as they last were in the period, with the lowest factor that a user had in it. */
SELECT
    $by,
    arg_max_null(COLUMNS(['shares', 'allotted_share', 'usage_share', 'usage', 'fair_share']), began_at),
    min(spans.fair_share) AS lowest_fair_share
FROM (SELECT * FROM quota_spans JOIN $periods ON began_at < until AND (counted_until > since OR began_at >= since)) spans
WHERE $jobs AND limit_name IS NULL
GROUP BY $by
ORDER BY $first cluster, account, user_name NULLS FIRST, $by
