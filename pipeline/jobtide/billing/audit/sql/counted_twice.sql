WITH copies AS (
    -- The finding belongs to both clusters, and is listed under one.
    SELECT
        if(other.cluster = $chosen, other.cluster, cluster) AS cluster,
        CASE
            WHEN c.cluster <> other.cluster THEN format('the same jobs are in the clusters {} and {}', least(c.cluster, other.cluster), greatest(c.cluster, other.cluster))
            ELSE 'the same jobs are there twice'
        END || if(shift > 0, format(', {:g} h apart, as if read in two time zones', shift / 3600), '') AS problem,
        display_id, other.began AS began, greatest(ended, other.ended) AS ended, cpus, gpus,
        greatest(audited_seconds(c.began, c.ended), audited_seconds(other.began, other.ended)) AS seconds
    FROM audited_copies c
), named AS MATERIALIZED (
    -- Ids such as 100_3, 100+1 or 100.server. Another source may know the same run only by a plain number.
    SELECT
        cluster, user_name, began, ended, cpus, gpus, display_id, regexp_extract(job_id, '^\d+') AS stem, false AS is_plain
    FROM audited WHERE job_id GLOB '*[!0-9]*'
), plain AS NOT MATERIALIZED (
    SELECT cluster, user_name, began, ended, cpus, gpus, display_id, job_id AS stem, true AS is_plain
    FROM audited SEMI JOIN named USING (cluster, began)
    WHERE display_id = job_id AND coalesce(array_job_id, job_id) = job_id AND het_job_id IS NULL
        AND NOT job_id GLOB '*[!0-9]*'
), stems AS MATERIALIZED (
    -- Jobs that merely look alike are common. But a number that is also the stem of another id gives the pair away.
    SELECT DISTINCT cluster, stem FROM named JOIN plain USING (cluster, stem, began)
    WHERE named.user_name IS NOT DISTINCT FROM plain.user_name
), doubled AS (
    SELECT
        cluster, began, ended, any_value(cpus) AS cpus, any_value(gpus) AS gpus, list(display_id) AS ids,
        least(countif(is_plain), countif(NOT is_plain)) AS twins
    FROM (FROM named SEMI JOIN stems USING (cluster, stem) UNION ALL FROM plain SEMI JOIN stems USING (cluster))
    GROUP BY cluster, user_name, began, ended
    HAVING twins > 0
), renamed AS (
    SELECT
        cluster, 'the same jobs are there under two ids' AS problem, unnest(ids) AS display_id, began, ended, cpus, gpus,
        audited_seconds(began, ended) * twins / len(ids) AS seconds
    FROM doubled
)
SELECT cluster, problem, display_id, began, ended, cpus * seconds AS cpu_seconds, gpus * seconds AS gpu_seconds
FROM (FROM copies UNION ALL BY NAME FROM renamed)
WHERE seconds > 0
