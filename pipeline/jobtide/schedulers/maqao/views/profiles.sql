-- One row per profiled run. If no job was given, it links to the only job that held all the run's nodes at its start.
-- Uses: jobs, profile_events
WITH latest AS (
    FROM profile_events
    QUALIFY row_number() OVER (PARTITION BY profile_key ORDER BY job_id IS NULL, partial, revision DESC) = 1
), candidates AS (
    SELECT profile_key, j.job_id, j.run_key
    FROM latest p
    JOIN jobs j ON j.cluster = p.cluster AND p.started_at >= j.started_at
    WHERE p.job_id IS NULL
        AND coalesce(p.started_at <= j.ended_at, j.state IN ('RUNNING', 'SUSPENDED'))
        AND list_has_all(
            [lower(split_part(node, '.', 1)) FOR node IN j.nodes], [lower(split_part(node, '.', 1)) FOR node IN p.nodes]
        )
    QUALIFY count(*) OVER (PARTITION BY profile_key) = 1
), given AS (
    -- Of the attempts with the given id, pick the last one that started before the profiled run.
    SELECT profile_key, j.job_id, j.run_key
    FROM latest p
    JOIN jobs j ON j.cluster = p.cluster AND p.job_id IN (j.job_id, j.display_id)
    QUALIFY row_number() OVER (
        PARTITION BY profile_key ORDER BY j.started_at <= p.started_at DESC NULLS LAST, j.started_at DESC NULLS LAST
    ) = 1
)
SELECT
    p.* EXCLUDE (event_id, type, source, entity, observed_at, inferred, backfill, summary, revision)
        REPLACE (coalesce(p.job_id, link.job_id) AS job_id),
    link.run_key,
    CASE WHEN p.job_id IS NOT NULL THEN 'given' WHEN link.job_id IS NOT NULL THEN 'host_and_time' END AS job_link
FROM latest p
LEFT JOIN (FROM candidates UNION ALL FROM given) link USING (profile_key)
