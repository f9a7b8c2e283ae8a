-- The faults in the period, newest first, with the jobs that failed soon after each.
SELECT
    struck_at, cluster, node, gpu_index, pci_address, kind, code, cause, is_corrected, description, advice, text, lines, last_at,
    failed_jobs, failed_runs, fault_id
FROM faults
LEFT JOIN (
    SELECT fault_id, list(display_id ORDER BY display_id) AS failed_jobs, list(run_key ORDER BY display_id) AS failed_runs
    FROM (SELECT fault_id, display_id, min(run_key) AS run_key FROM job_faults WHERE is_fatal GROUP BY ALL)
    GROUP BY fault_id
) USING (fault_id)
WHERE $cluster AND $nodes AND struck_at >= $since AND struck_at < $until
ORDER BY struck_at DESC, fault_id
