-- The attempts whose job id another attempt has too, in any cluster.
CREATE OR REPLACE TEMP TABLE audited_repeats AS
FROM audited WHERE job_id IN (SELECT job_id FROM audited GROUP BY job_id HAVING count(*) > 1);

-- Those that repeat another with nothing to tell them apart, at the same times or shifted as by a time zone.
CREATE OR REPLACE TEMP TABLE audited_copies AS
WITH alike AS (
    FROM audited_repeats
    WHERE hash(job_id, user_name, began % 900) IN (
        SELECT hash(job_id, user_name, began % 900) AS kind FROM audited_repeats GROUP BY kind HAVING count(*) > 1
    )
), pairs AS (
    SELECT *, began - other.began AS shift
    FROM (SELECT *, lag(alike) OVER (PARTITION BY job_id, user_name, began % 900 ORDER BY began, cluster) AS other FROM alike)
)
FROM pairs
JOIN (SELECT cluster, job_id, count(*) AS runs FROM audited_repeats GROUP BY ALL) USING (cluster, job_id)
WHERE shift < 24 * 3600 AND (shift > 0 OR cluster <> other.cluster)
    AND coalesce(submitted - other.submitted = shift, true)
    AND if(has_end AND other.has_end, ended - other.ended = shift, submitted - other.submitted IS NOT NULL)
    AND coalesce(account = other.account, true) AND coalesce(name = other.name, true)
    AND coalesce(cpus = other.cpus, true) AND coalesce(nullif(nodes, []) = nullif(other.nodes, []), true)
    -- A job that is requeued, or that runs by the clock, may well take as long each time.
    AND NOT (
        cluster = other.cluster AND coalesce(submitted, began) >= other.ended - $slack
        AND (other.state IN $continued OR runs > 2)
    )
