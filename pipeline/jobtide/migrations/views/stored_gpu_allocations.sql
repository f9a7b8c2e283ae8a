-- For a lake that is only read. A writer gets these rows from those of `jobs`.
-- Uses: at_least_zero, stored_jobs
SELECT
    * EXCLUDE (held, slot, inferred),
    held.node AS node, held.type AS gres_type, held.indices[slot + 1] AS gpu_index, held.ids[slot + 1] AS gpu_id,
    started_at AS allocated_at,
    if(held.inferred, coalesce(ended_at, held.released_at), least(ended_at, held.released_at)) AS released_at,
    if(
        (held.inferred AND NOT j.inferred AND ended_at IS NULL AND held.released_at <= started_at)
            OR released_at > started_at + INTERVAL 731 DAYS,
        NULL,
        at_least_zero(date_diff('second', started_at, released_at)) / 3600
    ) AS gpu_hours,
    j.inferred AND held.inferred AS inferred
FROM (SELECT *, unnest(range(held.quantity)) AS slot FROM (SELECT *, unnest(gres) AS held FROM stored_jobs) WHERE held.name = 'gpu') j
