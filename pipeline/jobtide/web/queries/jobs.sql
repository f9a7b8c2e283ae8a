WITH found AS (
    SELECT rowid AS row_id, queued_at, $text IN (job_id, display_id, array_job_id, het_job_id) AS named
    FROM job_spans
    WHERE $cluster AND meets(queued_at, if(ongoing, 'infinity', counted_until), $since, $until)
        AND ($outcome IS NULL OR outcome = $outcome)
        AND (
            $text IS NULL OR named OR contains(lower(name), lower($text)) OR list_contains(nodes, $text)
            OR lower($text) IN (lower(user_name), lower(account), lower(partition), lower(state))
        )
), shown AS (
    FROM found ORDER BY named DESC NULLS LAST, queued_at DESC, row_id LIMIT $most OFFSET $skip
)
SELECT job_spans.*, (SELECT count(*) FROM found) AS total
FROM shown
JOIN job_spans ON job_spans.rowid = row_id
ORDER BY named DESC NULLS LAST, shown.queued_at DESC, row_id
