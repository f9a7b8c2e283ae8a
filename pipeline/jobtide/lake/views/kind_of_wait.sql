-- The category of a pending reason. It must match `kind_of_wait` in model/states.py, which produces the events.
-- Parameters: reason
CASE
    WHEN split_part(reason, ',', 1) NOT IN ('Priority', 'Resources', 'Nodes_required_for_job_are_DOWN')
    THEN split_part(reason, ',', 1)
    ELSE ''
END
