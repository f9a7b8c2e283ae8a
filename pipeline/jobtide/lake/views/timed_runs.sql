-- The rows of `job_spans` that have a start, and that are not known to have ended at an unknown time.
-- Uses: job_spans
FROM job_spans
WHERE started_at IS NOT NULL AND (ended_at IS NOT NULL OR counted_until > started_at OR outcome IN ('running', 'unknown'))
