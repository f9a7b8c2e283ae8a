-- One row per PCI address of a node at which a GPU is known, with the driver's numbers of that GPU.
-- While a GPU is missing, those after it have lower indices, so the highest one counts.
-- Uses: device_events
WITH stated AS (
    SELECT
        cluster, node, pci_address, max(gpu_index) AS gpu_index, arg_max(minor_number, observed_at) AS minor_number,
        list_distinct(list(gpu_uuid)) AS gpu_uuids
    FROM device_events WHERE pci_address IS NOT NULL
    GROUP BY cluster, node, pci_address
), by_uuid AS (
    SELECT cluster, node, a.pci_address, min(b.gpu_index) AS gpu_index, min(b.minor_number) AS minor_number
    FROM device_events a JOIN device_events b USING (cluster, node, gpu_uuid)
    GROUP BY ALL
    HAVING count(DISTINCT b.gpu_index) = 1
)
SELECT
    cluster, node, pci_address, coalesce(stated.gpu_index, by_uuid.gpu_index) AS gpu_index,
    coalesce(stated.minor_number, by_uuid.minor_number) AS minor_number, gpu_uuids
FROM stated LEFT JOIN by_uuid USING (cluster, node, pci_address)
