-- Jobs with the id that is searched for come first, and those with no value to sort by come last.
SELECT
    *,
    $sign * (2 * $named::INT + ($value IS NOT NULL)::INT) AS place_rank,
    coalesce($value, $nothing) AS place_value,
    coalesce(try_cast(job_id AS BIGINT), 0) AS place_number
FROM job_list
WHERE $jobs AND $in_period AND may_reach(ended_at, $since) AND $outcome AND ($name IS NULL OR contains(lower(name), lower($name))) AND $nodes
    AND (
        $text IS NULL OR $named OR contains(lower(name), lower($text)) OR list_contains(nodes, $text)
        OR lower($text) IN (lower(user_name), lower(account), lower(partition), lower(state))
    )
