-- The ids that a new file mentions, or that a removed file may have mentioned.
-- Uses: file_status, new_names, stored_names
SELECT cluster, name FROM new_names
UNION
SELECT cluster, name FROM stored_names
SEMI JOIN (SELECT unnest(list(day)) AS day FROM file_status WHERE status = 'removed') USING (day)
