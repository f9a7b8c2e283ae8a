WITH shown AS MATERIALIZED (
    FROM $bars WHERE $jobs AND $nodes AND meets(allocated_at, counted_until, $since, $until) AND may_reach(released_at, $since)
)
SELECT shown.*, name, state
FROM shown
JOIN (FROM job_spans WHERE may_reach(ended_at, $since)) USING (run_key)
ORDER BY allocated_at, run_key, gpu_index
