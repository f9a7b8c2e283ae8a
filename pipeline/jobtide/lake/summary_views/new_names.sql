-- For each day, the ids that new events mention. Two ids of one job are also linked by `other`, in both directions.
-- Uses: new_events
SELECT DISTINCT cluster, unnest([job_id, id]) AS name, unnest([nullif(id, job_id), nullif(job_id, id)]) AS other, day
FROM (SELECT DISTINCT cluster, job_id, unnest(ids) AS id, day FROM new_events)
WHERE id IS NOT NULL
