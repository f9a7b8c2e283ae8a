-- One row per GPU held by an attempt. Only the most detailed report of an attempt's GPUs is used.
-- Uses: at_least_zero, gres_events, jobs, run_aliases
WITH latest AS (
    SELECT e.* REPLACE (coalesce(a.run_key, e.run_key) AS run_key)
    FROM gres_events e
    LEFT JOIN run_aliases a ON a.provisional_key = e.run_key
    WHERE gres_name = 'gpu'
    QUALIFY row_number() OVER (
        PARTITION BY coalesce(a.run_key, e.run_key), node, gres_type
        ORDER BY detail DESC, authority DESC, reported_at DESC, revision DESC
    ) = 1
), shares AS (
    FROM latest
    WHERE quantity > 0
    QUALIFY rank() OVER (PARTITION BY run_key ORDER BY detail DESC, node IS NULL) = 1
), held AS (
    SELECT
        j.cluster, run_key, j.job_id, j.attempt, j.user_name, j.account, node, gres_type, indices, device_ids,
        unnest(range(quantity)) AS slot,
        coalesce(j.started_at, allocated_at) AS allocated_at,
        -- A reported release may come before the job's end, if the job shrank.
        if(s.inferred, coalesce(j.ended_at, released_at), least(j.ended_at, released_at)) AS released_at,
        j.inferred AND s.inferred AS inferred,
        -- A record may say that the attempt has ended, but not when.
        s.inferred AND NOT j.inferred AND j.ended_at IS NULL AND s.released_at <= j.started_at AS is_untimed
    FROM shares s
    JOIN jobs j USING (run_key)
)
SELECT
    cluster, run_key, job_id, attempt, user_name, account, node, gres_type, indices[slot + 1] AS gpu_index,
    allocated_at, released_at,
    if(
        is_untimed OR released_at > allocated_at + INTERVAL 731 DAYS,
        NULL,
        at_least_zero(date_diff('second', allocated_at, released_at)) / 3600
    ) AS gpu_hours,
    inferred, device_ids[slot + 1] AS gpu_id
FROM held
