SELECT cluster, short_host(node) AS node, min(gres_type) AS gres_type, max(gpus) AS gpus
    FROM (
        SELECT cluster, node, gpu_types[1] AS gres_type, gpus FROM node_events
        UNION ALL SELECT cluster, node, min(gres_type), coalesce(max(gpu_index), 0) + 1 FROM gpu_allocations WHERE node IS NOT NULL GROUP BY 1, 2
    )
    GROUP BY 1, 2
