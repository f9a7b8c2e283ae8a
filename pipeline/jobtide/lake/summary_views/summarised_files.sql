-- The files of events that the summary was made from. There are none unless exactly one complete summary exists.
-- `stored_files` lists these files, and with a null day the summary's own parts.
-- Uses: name_in_lake, stored_files
WITH expected AS MATERIALIZED (
    FROM stored_files
), parts AS (
    SELECT name_in_lake(filename) AS file, size FROM read_blob($summary || '/part_*.parquet')
), wrong_parts AS (
    SELECT file FROM (FROM parts UNION ALL SELECT file, size FROM expected WHERE day IS NULL)
    GROUP BY file, size
    HAVING count(*) <> 2
)
SELECT file, day, size FROM expected
WHERE day IS NOT NULL AND NOT EXISTS (FROM wrong_parts) AND (SELECT count(DISTINCT parse_dirpath(file)) FROM parts) = 1
