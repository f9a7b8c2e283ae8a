-- Whether each file of events is `covered` by the summary, `new` since then, or `removed` by a merge or by retention.
-- Uses: summarised_files, listed_files
SELECT
    file, day, size,
    CASE WHEN listed.file IS NULL THEN 'removed' WHEN summarised.file IS NULL THEN 'new' ELSE 'covered' END AS status
FROM summarised_files summarised
FULL JOIN listed_files listed USING (file, day, size)
