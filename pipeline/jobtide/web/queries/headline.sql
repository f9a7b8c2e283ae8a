-- The numbers of jobs, GPUs and nodes at one moment.
WITH present AS (
    SELECT run_key, counted_until, ended_at, coalesce(task_count, 1) AS tasks, coalesce(started_at <= $moment, ran) AS running
    FROM job_spans_at($moment)
    WHERE $cluster
), nodes AS (
    FROM node_states WHERE $cluster AND NOT inferred AND began_at <= $moment AND coalesce($moment < ended_at, true)
)
SELECT
    (SELECT count(*) FROM present WHERE running) AS running,
    (SELECT coalesce(sum(tasks), 0)::BIGINT FROM present WHERE NOT running) AS waiting,
    (
        SELECT count(*) FROM gpu_spans JOIN present USING (run_key)
        WHERE allocated_at <= $moment AND is_held($moment, released_at, ended_at, present.counted_until)
    ) AS gpus_held,
    (SELECT sum(gpus) FROM nodes) AS gpus,
    (SELECT count(*) FROM nodes) AS nodes,
    (SELECT count(*) FROM nodes WHERE state <> 'UP') AS nodes_out
