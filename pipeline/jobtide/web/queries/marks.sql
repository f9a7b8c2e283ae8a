-- Of the faults that would be drawn on top of each other, the worst stands for all.
SELECT *, short_host(node) AS host, count(*) OVER together - 1 AS others
FROM ($faults)
WINDOW together AS (PARTITION BY $keys, floor(epoch(struck_at - $since) / $width))
QUALIFY row_number() OVER (together ORDER BY is_corrected, cause <> 'hardware', struck_at, fault_id) = 1
ORDER BY is_corrected DESC, cause = 'hardware', struck_at, fault_id
