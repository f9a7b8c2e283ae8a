-- A GPU's UUID, whichever way an exporter spells it.
-- Parameters: uuid
replace(lower(uuid), 'gpu-', '')
