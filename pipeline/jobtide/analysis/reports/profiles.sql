/* Profiled runs, the worst balanced first. load_balance is the threads' mean time over the slowest one's: 1 is perfect.
   A group of runs shows its worst figures. A run with no date of its own gets the date of its file. */
WITH runs AS (
    SELECT p.*, user_name, account, day, month, quarter, year
    FROM profiles p
    LEFT JOIN (SELECT run_key, user_name, account, partition FROM jobs) USING (run_key)
    JOIN $periods ON occurred_at >= since AND occurred_at < until
    WHERE $jobs
)
SELECT
    $by,
    count(*) AS runs,
    max(processes) AS processes,
    max(threads) AS threads,
    max(max_seconds) AS max_seconds,
    min(load_balance) AS load_balance,
    min(useful_load_balance) AS useful_load_balance,
    arg_max(slowest_node, max_seconds) AS slowest_node
FROM runs
GROUP BY ALL
ORDER BY $first min(load_balance) NULLS LAST, $by
