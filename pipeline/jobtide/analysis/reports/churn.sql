/* Workers that joined and left Work Queue and TaskVine managers in the period. Counts come from a run's log if there
   is one, else from its catalog. Workers already connected at the first catalog poll do not count as joining. */
WITH changes AS (
    SELECT run_key, cluster, project, joined, departed, cause, day, month, quarter, year
    FROM worker_changes
    JOIN $periods ON occurred_at >= since AND occurred_at < until
    WHERE $cluster
    UNION ALL
    SELECT run_key, cluster, project, 0, 0, NULL, day, month, quarter, year
    FROM managers
    JOIN $periods ON meets(started_at, if(state = 'ended', updated_at, 'infinity'), since, until)
    WHERE $cluster
), named AS (
    SELECT
        changes.* REPLACE (coalesce(managers.project, changes.project) AS project), owner AS user_name, started_at,
        NULL::VARCHAR AS account, NULL::VARCHAR AS partition
    FROM changes
    LEFT JOIN managers USING (run_key)
)
SELECT
    $by,
    count(DISTINCT run_key) AS runs,
    sum(joined) AS workers_joined,
    sum(departed) AS workers_left,
    sum(if(cause IN ('lost', 'failure'), departed, 0)) AS lost,
    sum(if(cause IN ('idled_out', 'idle_out'), departed, 0)) AS idled_out,
    sum(if(cause IN ('released', 'explicit'), departed, 0)) AS released,
    sum(if(cause IN ('slow', 'fast_aborted', 'fast_abort'), departed, 0)) AS slow,
    workers_left - lost - idled_out - released - slow AS other_or_unknown
FROM named
WHERE $jobs
GROUP BY $by
ORDER BY $first workers_left DESC, $by
