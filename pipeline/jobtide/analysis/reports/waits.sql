/* Waits from submission or requeue to start, of the attempts that started in the period. Holds count as waiting.
   Those that left the queue unstarted, or were still in it at the period's end, are counted beside them. */
WITH waits AS (
    SELECT
        *,
        started_at >= $since AND started_at < $until AS began,
        if(began AND submitted_at IS NOT NULL, date_diff('second', queued_at, started_at), NULL) AS seconds,
        NOT ran AND NOT ongoing AND counted_until >= $since AND counted_until < $until AS gave_up,
        queued_at < $until AND (started_at >= $until OR (NOT ran AND (ongoing OR counted_until >= $until))) AS waiting
    FROM job_spans
    WHERE $cluster
)
SELECT
    $by,
    count(*) FILTER (began) AS started,
    median(seconds) AS median_wait_seconds,
    quantile_cont(seconds, 0.95) AS p95_wait_seconds,
    max(seconds) AS max_wait_seconds,
    count(*) FILTER (gave_up) AS never_started,
    count(*) FILTER (waiting) AS still_waiting
FROM waits
WHERE began OR gave_up OR waiting
GROUP BY ALL
ORDER BY p95_wait_seconds DESC NULLS LAST, $by
