-- What the summary needs of the job and GRES events that it does not cover.
-- Whole days are chosen first: DuckDB then skips the other days' files, and a merge during the query loses nothing.
-- Uses: file_status, gres_files, job_files, name_in_lake
FROM (
    SELECT
        day, name_in_lake(filename) AS file, cluster, source, job_id, [job_id, display_id, array_job_id, het_job_id] AS ids,
        least(submitted_at, started_at, occurred_at) AS first_at, reported_at
    FROM job_files SEMI JOIN (FROM file_status WHERE status = 'new') USING (day)
    UNION ALL
    SELECT day, name_in_lake(filename), cluster, NULL, job_id, [job_id, display_id], NULL, NULL
    FROM gres_files SEMI JOIN (FROM file_status WHERE status = 'new') USING (day)
)
ANTI JOIN (FROM file_status WHERE status = 'covered') USING (file)
