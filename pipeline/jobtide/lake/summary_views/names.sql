-- `new_names` for all days.
-- Uses: new_names, stored_names
FROM new_names UNION ALL SELECT cluster, name, other, day FROM stored_names
