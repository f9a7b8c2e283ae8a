-- The same rule as `kind_of_wait` in changes/states.py, by which the events are found.
-- Parameters: reason
CASE
    WHEN split_part(reason, ',', 1) NOT IN ('Priority', 'Resources', 'Nodes_required_for_job_are_DOWN')
    THEN split_part(reason, ',', 1)
    ELSE ''
END
