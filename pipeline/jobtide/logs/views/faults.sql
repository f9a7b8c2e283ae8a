-- One row per incident, as its newest event has it. The node and the GPU have the scheduler's names.
-- Uses: fault_events, gpu_addresses, gpu_map, gpu_position
WITH newest AS (
    FROM fault_events
    WHERE fault_id NOT IN (SELECT unnest(former_ids) FROM fault_events)
    QUALIFY row_number() OVER (PARTITION BY fault_id ORDER BY lines DESC, len(former_ids) DESC NULLS LAST, version DESC, event_id) = 1
), distinct_ones AS (
    -- The tracker cannot know that a daemon's job id and the kernel's SLUID mean the same job.
    FROM newest echo
    WHERE is_echo IS NOT TRUE OR NOT EXISTS (
        FROM newest
        WHERE (cluster, node, kind) = (echo.cluster, echo.node, echo.kind) AND regexp_full_match(named_job, 's\w{13}')
            AND began_at BETWEEN echo.began_at - INTERVAL 7 DAYS AND echo.last_at + INTERVAL 1 MINUTE
    )
), hosts AS (
    SELECT h.cluster, h.node, coalesce(arg_min(m.nodes, priority), h.node) AS name
    FROM (SELECT DISTINCT cluster, node FROM newest) h
    LEFT JOIN gpu_map m ON m.host = h.node AND h.cluster = coalesce(m.cluster, h.cluster)
    GROUP BY h.cluster, h.node
), orders AS (
    SELECT h.cluster, node, name, arg_min(devices, priority) AS devices
    FROM hosts h LEFT JOIN gpu_map m ON name GLOB m.nodes AND h.cluster = coalesce(m.cluster, h.cluster)
    GROUP BY ALL
)
SELECT
    fault_id, cluster, name AS node, kind, code, cause, pci_address,
    gpu_position(devices, a.gpu_index, minor_number, NULL::INTEGER)::BIGINT AS gpu_index,
    began_at, last_at, lines, text, struck_at, coalesce(struck_until, last_at) AS struck_until, is_corrected, description, advice, named_job, gpu_uuids
FROM distinct_ones
JOIN orders USING (cluster, node)
LEFT JOIN gpu_addresses a USING (cluster, node, pci_address)
