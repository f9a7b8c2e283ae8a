-- Cuts each node's time into stretches in which no GPU changes hands and no day ends.
-- One row per stretch and GPU held in it, for the days that have samples.
-- Parameters: holdings_table, first_day, last_day
-- Uses: gpu_sample_days
TABLE
WITH parts AS MATERIALIZED (
    SELECT
        holding, position, cluster, host, day, signature,
        greatest(began, day * 86400000) AS held_from, least(ended, (day + 1) * 86400000) AS held_until
    FROM (
        SELECT *, unnest(range(greatest(began // 86400000, first_day), least((ended - 1) // 86400000, last_day) + 1)) AS day
        FROM query_table(holdings_table)
        WHERE position IS NOT NULL AND host IS NOT NULL AND began < ended
    )
    JOIN gpu_sample_days USING (day)
), cuts AS (
    SELECT *, lead(began) OVER (PARTITION BY cluster, host, day ORDER BY began) AS ended, row_number() OVER () AS stretch
    FROM (SELECT DISTINCT cluster, host, day, unnest([held_from, held_until]) AS began FROM parts)
)
SELECT stretch, cluster, host, day, began, ended, signature, holding, position
FROM cuts
JOIN parts USING (cluster, host, day)
WHERE held_from <= began AND began < held_until
