-- Only the extremes of each source matter, so the lake's summary stores those of each file.
CREATE VIEW job_news AS
SELECT cluster, source, least(submitted_at, started_at, occurred_at) AS first_at, reported_at AS told_at
FROM job_events;

-- How far each source's news of jobs reaches. By what the scheduler said, never by a clock or a file's date: an old
-- recording must not go on earning hours.
CREATE VIEW job_sources AS
SELECT cluster, source, first_at, greatest(told_at, vouched_at) AS last_at
FROM (SELECT cluster, source, min(first_at) AS first_at, max(told_at) AS told_at FROM job_news GROUP BY ALL)
LEFT JOIN (
    SELECT cluster, source, max(since) AS vouched_at FROM source_events WHERE type = 'source.heartbeat' GROUP BY ALL
) USING (cluster, source);

-- How far the lake's knowledge of each cluster reaches.
CREATE VIEW coverage AS
WITH news AS (
    SELECT cluster, first_at, last_at, true AS of_jobs FROM job_sources
    UNION ALL SELECT cluster, NULL, since, false FROM source_events WHERE type = 'source.heartbeat'
    UNION ALL SELECT cluster, occurred_at, occurred_at, false FROM node_events
    UNION ALL SELECT cluster, occurred_at, occurred_at, false FROM manager_events
    UNION ALL SELECT cluster, occurred_at, occurred_at, false FROM worker_events
)
SELECT
    cluster, min(first_at) AS known_since, max(last_at) AS known_until,
    max(last_at) FILTER (of_jobs) AS jobs_known_until
FROM news
GROUP BY cluster;

-- One row per spell in which a source was not polled, or failed.
CREATE VIEW gaps AS
WITH turns AS (
    SELECT
        cluster, scheduler, source, type, reason, occurred_at,
        lag(type) OVER by_time AS before,
        min(occurred_at) FILTER (type = 'source.recovered') OVER (
            by_time ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING
        ) AS recovered_at
    FROM source_events
    WHERE type IN ('source.failed', 'source.recovered')
    WINDOW by_time AS (PARTITION BY cluster, source ORDER BY occurred_at, type)
)
SELECT cluster, scheduler, source, coalesce(since, occurred_at) AS began_at, occurred_at AS ended_at, reason
FROM source_events
WHERE type = 'source.gap'
UNION ALL
SELECT cluster, scheduler, source, occurred_at, recovered_at, reason
FROM turns
WHERE type = 'source.failed' AND before IS DISTINCT FROM 'source.failed';

-- The seconds of [began, ended) that lie in [since, until). The check is needed as least and greatest skip nulls.
CREATE MACRO seconds_within(began, ended, since, until) AS
CASE
    WHEN began IS NULL OR ended IS NULL THEN NULL
    WHEN least(ended, until) <= greatest(began, since) THEN 0
    ELSE (epoch_ms(least(ended, until)) - epoch_ms(greatest(began, since))) / 1000
END;

-- Whether [began, ended) meets [since, until). What took no time belongs to the period that holds its moment.
CREATE MACRO meets(began, ended, since, until) AS began < until AND (ended > since OR began >= since);
