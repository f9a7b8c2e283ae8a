-- Finds offered attempts that the lake has already: with the same id and owner, nothing that tells them apart, and times
-- that are all the same or all shifted as by a time zone. Returns the commonest such case.
WITH new AS (
    {new}
), pairs AS (
    SELECT new, old FROM new JOIN jobs old ON old.job_id = new.job_id
    UNION ALL
    SELECT new, old FROM new JOIN jobs old ON old.display_id = new.display_id AND old.job_id <> new.job_id
), compared AS (
    SELECT
        new.run_key, new.display_id, old.cluster, old.cluster <> new.cluster AS is_elsewhere,
        [epoch(new.submitted_at), epoch(new.started_at), epoch(new.ended_at)]::BIGINT[] AS new_times,
        [epoch(old.submitted_at), epoch(old.started_at), epoch(old.ended_at)]::BIGINT[] AS old_times,
        -- A spreadsheet may have cut the times of one to whole minutes.
        if(list_max([t % 60 FOR t IN new_times]) = 0 OR list_max([t % 60 FOR t IN old_times]) = 0, 60, 1) AS unit,
        list_filter(
            [(new_times[i] // unit - old_times[i] // unit) * unit FOR i IN [1, 2, 3]],
            lambda seconds: seconds IS NOT NULL
        ) AS shifts,
        shifts[1]::BIGINT AS shift
    FROM pairs
    WHERE coalesce(new.user_name = old.user_name OR (new.user_name LIKE 'u-%') <> (old.user_name LIKE 'u-%'), true)  -- a pseudonym
        AND coalesce(new.account = old.account, true)
        AND coalesce(new.name = old.name, true) AND coalesce(nullif(new.nodes, []) = nullif(old.nodes, []), true)
        AND (len(shifts) > 1 OR new.user_name = old.user_name)
), digested AS (
    -- Of an attempt that retention has removed, or that is still on a topic, there is only a digest.
    SELECT cluster, account, began_at, start_digest FROM expired_stretches
    UNION ALL FROM ({in_transit}) ANTI JOIN (SELECT start_digest(cluster, job_id, started_at) AS start_digest FROM jobs) USING (start_digest)
), like_digested AS (
    SELECT
        new.run_key, new.display_id, old.cluster, old.cluster <> new.cluster AS is_elsewhere,
        [epoch(new.started_at) - epoch(old.began_at)] AS shifts, shifts[1]::BIGINT AS shift,
        start_digest(old.cluster, new.job_id, old.began_at) AS start_digest
    FROM new JOIN (
        SELECT DISTINCT cluster, account, began_at, epoch_ms(began_at) // 86400000 + unnest([-1, 0, 1]) AS day
        FROM digested
    ) old ON old.account IS NOT DISTINCT FROM new.account AND old.day = epoch_ms(new.started_at) // 86400000
        AND epoch_ms(old.began_at) % 900000 = epoch_ms(new.started_at) % 900000
)
SELECT cluster, shift, count(DISTINCT run_key) AS jobs, min(display_id) AS example
FROM (FROM compared UNION ALL BY NAME FROM like_digested SEMI JOIN digested USING (start_digest))
WHERE list_unique(shifts) = 1 AND shift % 900 = 0 AND abs(shift) < 24 * 3600 AND if(is_elsewhere, {in_any_cluster}, shift <> 0)
GROUP BY ALL
ORDER BY jobs DESC, cluster, shift
LIMIT 1
