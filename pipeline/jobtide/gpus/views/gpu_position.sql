-- The scheduler's index of a sampled GPU, by the node's `devices` in `gpu_map`. Null if the scheduler has none for it.
-- Parameters: devices, gpu_index, minor_number, mig_instance
CASE
    WHEN devices IS NULL OR devices[1] = 'index' THEN if(mig_instance IS NULL, gpu_index, NULL)
    WHEN devices[1] = 'minor' THEN if(mig_instance IS NULL, minor_number, NULL)
    ELSE list_position(devices, concat_ws(':', gpu_index, mig_instance)) - 1
END
