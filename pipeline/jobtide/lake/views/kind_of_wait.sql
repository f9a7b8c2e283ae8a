-- A pending reason without the details after its comma, or '' for a job that just waits its turn.
-- Parameters: reason
if(split_part(reason, ',', 1) NOT IN $ordinary_reasons, split_part(reason, ',', 1), '')
