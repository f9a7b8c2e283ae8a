-- For each node on which more jobs failed than expected: each user's days with a failure, and the expected number.
-- A user's chance of failure is that on the partition's other nodes that day, drawn towards their usual one.
WITH cells AS (
    SELECT cluster, nodes[1] AS name, user_name, partition, ended_at::DATE AS day, count(*) AS runs, countif(state = 'FAILED') AS failed
    FROM jobs
    WHERE $cluster AND len(nodes) = 1 AND state IN ('COMPLETED', 'FAILED') AND ended_at >= $since AND ended_at < $until AND user_name IS NOT NULL
    GROUP BY ALL
), rated AS (
    SELECT *, (sum(failed) OVER that_day - failed + 2 * sum(failed) OVER usual / sum(runs) OVER usual) / (sum(runs) OVER that_day - runs + 2) AS chance
    FROM cells
    WINDOW usual AS (PARTITION BY cluster, user_name, partition), that_day AS (PARTITION BY cluster, user_name, partition, day)
), by_user AS (
    SELECT cluster, name, countif(failed > 0)::BIGINT AS days, sum(1 - (1 - chance) ** runs) AS expected
    FROM rated GROUP BY cluster, name, user_name
)
SELECT cluster, short_host(name) AS node, list([days, expected]) AS by_user
FROM by_user GROUP BY cluster, name HAVING sum(days) > sum(expected) + 2 * sqrt(sum(expected))
