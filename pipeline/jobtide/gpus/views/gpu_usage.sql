-- `gpu_allocations`, with what the samples say about each GPU while it was held.
-- Uses: gpu_use
WITH always AS (
    SELECT TIMESTAMPTZ '-infinity' AS since, TIMESTAMPTZ 'infinity' AS until
)
SELECT
    cluster, run_key, job_id, attempt, user_name, account, node, gres_type, gpu_index, allocated_at, released_at,
    gpu_hours, inferred, gpu_id,
    sampled_hours, idle_hours, spinning_hours, mean_util_percent, peak_memory_bytes, energy_joules, unknown_because
FROM gpu_use('always', NULL::VARCHAR[])
