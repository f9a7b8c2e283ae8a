/* The scheduler's own limits, the fullest first. `allowed` and `used` are the period's last, in the scheduler's units.
   hours_at_limit is the time in which the use had reached the limit. A job may be held back below it, if it asks for more than is left. */
SELECT
    $by,
    arg_max_null(allowed, began_at) AS allowed,
    arg_max_null(used, began_at) AS used,
    arg_max_null(used / nullif(allowed, 0), began_at) AS used_share,
    max(used) AS peak_used,
    sum(if(used >= allowed, seconds_within(began_at, counted_until, since, until), 0)) / 3600 AS hours_at_limit
FROM (SELECT * FROM quota_spans JOIN $periods ON began_at < until AND (counted_until > since OR began_at >= since)) spans
WHERE $jobs AND limit_name IS NOT NULL
GROUP BY $by
HAVING count(spans.allowed) > 0
ORDER BY $first used_share DESC NULLS LAST, $by
