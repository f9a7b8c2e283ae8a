-- The faults in the period, newest first, with the jobs that failed soon after each.
SELECT
    struck_at, cluster, node, gpu_index, pci_address, kind, code, cause, is_corrected, description, advice, text, lines, last_at,
    failed_jobs, fault_id
FROM faults
LEFT JOIN (SELECT fault_id, list_sort(list(DISTINCT display_id)) AS failed_jobs FROM job_faults WHERE is_fatal GROUP BY 1) USING (fault_id)
WHERE $cluster AND $nodes AND struck_at >= $since AND struck_at < $until
ORDER BY struck_at DESC, fault_id
