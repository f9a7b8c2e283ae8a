-- The files of job and GRES events that the lake holds now.
-- Uses: name_in_lake
SELECT name_in_lake(filename) AS file, regexp_extract(file, 'day=([^/]*)', 1) AS day, size
FROM read_blob([$lake || '/job_events/day=*/*.parquet', $lake || '/gres_events/day=*/*.parquet'])
