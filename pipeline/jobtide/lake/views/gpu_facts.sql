-- `gpu_allocations`, with the columns of each attempt that are needed to bill it.
-- Uses: gpu_allocations, job_facts
SELECT
    g.*, j.display_id, j.partition, j.qos,
    j.state, j.queued_at, j.started_at, j.ended_at, j.time_limit_seconds, j.suspended_seconds, j.last_seen, j.sources
FROM gpu_allocations g
JOIN job_facts j USING (run_key)
