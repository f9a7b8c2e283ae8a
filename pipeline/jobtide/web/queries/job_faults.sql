SELECT j.*, is_corrected, text
FROM job_faults j JOIN faults USING (fault_id)
WHERE run_key IN $keys
ORDER BY j.struck_at, fault_id, run_key
