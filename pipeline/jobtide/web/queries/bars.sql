WITH shown AS MATERIALIZED (
    FROM $bars WHERE $jobs AND $nodes AND meets(allocated_at, counted_until, $since, $until)
)
SELECT shown.*, name, state
FROM shown
JOIN job_spans USING (run_key)
ORDER BY allocated_at, run_key, gpu_index
