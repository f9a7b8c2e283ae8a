-- For each id that a user may type, the raw ids that it can mean. With the summary it may list more, and is quick.
-- Uses: job_events
SELECT DISTINCT cluster, unnest([job_id, display_id, array_job_id, het_job_id]) AS name, job_id FROM job_events
