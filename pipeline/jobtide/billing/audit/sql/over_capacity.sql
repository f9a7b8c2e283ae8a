SELECT
    cluster,
    format('{} has {} {}, and up to {} are held', coalesce('node ' || node, 'the cluster'), size, resource, peak) AS problem,
    display_id, began, ended, cpu_seconds, gpu_seconds
FROM audited_excess excess
-- A cluster that is too full is no further news where one of its nodes is.
WHERE device IS NULL AND (node IS NOT NULL OR EXISTS (
    FROM audited_excess whole
    WHERE whole.place = excess.place AND whole.began IS NOT NULL AND NOT EXISTS (
        FROM audited_excess part
        WHERE part.node IS NOT NULL AND part.device IS NULL AND part.cluster = whole.cluster AND part.resource = whole.resource
            AND part.began < whole.ended AND part.ended > whole.began
    )
))
