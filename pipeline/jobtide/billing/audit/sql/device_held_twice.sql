SELECT
    cluster, format('GPU {}:{} is held {} times at once', node, device, peak) AS problem,
    display_id, began, ended, cpu_seconds, gpu_seconds
FROM audited_excess
WHERE device IS NOT NULL
