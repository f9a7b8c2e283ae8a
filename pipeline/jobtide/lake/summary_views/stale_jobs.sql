-- The changed ids, and all ids that are linked to them. The summary's rows for these jobs may be out of date.
-- Uses: changed_names, names
WITH RECURSIVE linked AS (
    FROM changed_names
    UNION
    SELECT cluster, other FROM names JOIN linked USING (cluster, name)
)
SELECT cluster, name AS job_id FROM linked
