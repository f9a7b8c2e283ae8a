-- For each day, the pairs of ids that a new event gives to one job, in both orders. An id also pairs with itself.
-- Uses: new_events
SELECT DISTINCT cluster, unnest([job_id, id]) AS name, unnest([id, job_id]) AS other, day
FROM (SELECT DISTINCT cluster, job_id, unnest(ids) AS id, day FROM new_events)
WHERE id IS NOT NULL
