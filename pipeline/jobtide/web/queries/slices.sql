-- How many GPUs were held, on average, in each slice of the period.
WITH placed AS (
    SELECT
        cluster, node, device, outcome,
        (epoch(greatest(allocated_at, $since)) - epoch($since)) / $width AS first,
        (epoch(least(counted_until, $until)) - epoch($since)) / $width AS last
    FROM $bars
    WHERE $jobs AND $nodes AND allocated_at < $until AND counted_until > $since AND may_reach(released_at, $since)
)
SELECT cluster, node, $keys slice, sum(least(last, slice + 1) - greatest(first, slice)) AS held
FROM (SELECT *, unnest(range(floor(first)::INT, least(ceil(last)::INT, $slices))) AS slice FROM placed)
GROUP BY ALL
