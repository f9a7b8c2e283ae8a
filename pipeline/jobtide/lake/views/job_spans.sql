-- `jobs`, with a beginning and an end for every attempt, even if the scheduler reported none.
-- Uses: jobs_with_sightings, with_outcome
SELECT
    *,
    CASE
        WHEN started_at IS NOT NULL OR len(nodes) > 0 THEN true
        WHEN state IN ('PENDING', 'CANCELLED', 'DEADLINE') OR len(nodes) = 0 THEN false
        WHEN state NOT IN ('UNKNOWN', 'REQUEUED') THEN true
    END AS ran
FROM with_outcome('jobs_with_sightings')
