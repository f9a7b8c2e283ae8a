-- The kinds of data that the lake has. A tab is shown only if there is data for it.
SELECT
    EXISTS (FROM job_sources) AS jobs,
    EXISTS (FROM gpu_allocations) OR EXISTS (FROM node_states WHERE gpus > 0) AS gpus,
    EXISTS (FROM node_states) AS nodes,
    EXISTS (FROM node_capacity) AS capacity,
    EXISTS (FROM node_names) OR EXISTS (FROM faults) AS hardware,
    EXISTS (FROM faults) AS faults,
    EXISTS (FROM jobs WHERE coalesce(cpu_seconds, peak_memory_bytes, max_rss_bytes) IS NOT NULL) AS usage,
    EXISTS (FROM jobs WHERE energy_joules > 0) AS energy,
    EXISTS (FROM quota_events) AS quotas,
    EXISTS (FROM managers) OR EXISTS (FROM worker_changes) AS managers,
    EXISTS (FROM profiles) AS profiles,
    EXISTS (FROM alerts) AS alerts
