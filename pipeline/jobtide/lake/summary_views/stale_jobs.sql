-- The changed ids, and all ids that are linked to them. The summary's rows for these jobs may be out of date.
-- `unnest(list(...))` changes no row. It makes DuckDB expect few rows, and so build its hash tables from this side.
-- Uses: changed_names, names
WITH RECURSIVE linked (cluster, name) AS (
    SELECT unnest(list(cluster)), unnest(list(name)) FROM changed_names
    UNION
    SELECT cluster, other FROM names SEMI JOIN linked USING (cluster, name) WHERE other IS NOT NULL
)
SELECT unnest(list(cluster)) AS cluster, unnest(list(name)) AS job_id FROM linked
