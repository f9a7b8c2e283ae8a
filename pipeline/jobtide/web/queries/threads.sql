-- If there are too many threads to draw, each group of neighbouring threads is represented by its slowest.
SELECT node, process_id, thread_id, seconds, useful_seconds
FROM (
    SELECT *, ntile($most) OVER (ORDER BY node, process_id, thread_id) AS bucket
    FROM profile_threads
    WHERE profile_key = $key
)
QUALIFY row_number() OVER (PARTITION BY bucket ORDER BY seconds DESC) = 1
ORDER BY bucket
