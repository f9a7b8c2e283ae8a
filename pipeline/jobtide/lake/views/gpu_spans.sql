-- `gpu_allocations`, with an end for every GPU and the outcome of its attempt.
-- Uses: gpus_with_sightings, with_outcome
SELECT
    * EXCLUDE (state, queued_at, started_at, ended_at, time_limit_seconds, suspended_seconds, ongoing, counted_until),
    coalesce(released_at, counted_until) AS counted_until
FROM with_outcome('gpus_with_sightings')
