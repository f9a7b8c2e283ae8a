-- One row per thread of a profiled run.
-- Uses: profiles
SELECT
    cluster, profile_key, job_id, run_key, node, process_id, thread_id, seconds, useful_seconds
FROM (
    SELECT
        cluster, profile_key, job_id, run_key,
        unnest(list_select(process_nodes, thread_processes)) AS node,
        unnest(list_select(process_ids, thread_processes)) AS process_id,
        unnest(thread_ids) AS thread_id,
        unnest(thread_seconds) AS seconds,
        unnest(thread_useful_seconds) AS useful_seconds
    FROM profiles
)
