-- How things stood at one moment.
WITH present AS (
    SELECT coalesce(task_count, 1) AS tasks, coalesce(started_at <= $moment, ran) AS running FROM job_spans
    WHERE $cluster AND queued_at <= $moment AND ($moment < counted_until OR ongoing)
), nodes AS (
    FROM node_states WHERE $cluster AND NOT inferred AND began_at <= $moment AND coalesce($moment < ended_at, true)
)
SELECT
    (SELECT count(*) FROM present WHERE running) AS running,
    (SELECT coalesce(sum(tasks), 0)::BIGINT FROM present WHERE NOT running) AS waiting,
    (
        SELECT count(*) FROM gpu_spans
        WHERE $cluster AND allocated_at <= $moment AND ($moment < counted_until OR (outcome = 'running' AND released_at IS NULL))
    ) AS gpus_held,
    (SELECT sum(gpus) FROM nodes) AS gpus,
    (SELECT count(*) FROM nodes) AS nodes,
    (SELECT count(*) FROM nodes WHERE state <> 'UP') AS nodes_out
