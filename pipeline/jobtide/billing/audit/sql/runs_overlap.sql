WITH runs AS (
    SELECT
        *,
        least(ended, max(ended) OVER (
            PARTITION BY cluster, job_id ORDER BY began, ended ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        )) AS shared_until,
        row_number() OVER (PARTITION BY cluster, job_id ORDER BY began, ended) AS number
    FROM (
        FROM audited_repeats
        ANTI JOIN (FROM audited_copies WHERE cluster = other.cluster) USING (run)
        QUALIFY count(*) OVER (PARTITION BY cluster, job_id) > 1
    )
)
SELECT
    cluster, 'a run begins before the last run of the same job id has ended' AS problem,
    display_id, began, shared_until AS ended,
    cpus * audited_seconds(began, shared_until) AS cpu_seconds, gpus * audited_seconds(began, shared_until) AS gpu_seconds
FROM runs
WHERE number > 1 AND shared_until - began > $slack AND audited_seconds(began, shared_until) > 0
