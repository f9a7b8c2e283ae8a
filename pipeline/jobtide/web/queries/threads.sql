-- Where there are too many threads to draw, the slowest of each run of neighbours stands for it.
SELECT node, process_id, thread_id, seconds, useful_seconds
FROM (
    SELECT *, ntile($most) OVER (ORDER BY node, process_id, thread_id) AS place
    FROM profile_threads
    WHERE profile_key = $key
)
QUALIFY row_number() OVER (PARTITION BY place ORDER BY seconds DESC) = 1
ORDER BY place
