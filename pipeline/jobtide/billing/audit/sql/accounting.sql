-- Compares job by job, so that a finding can name its jobs. Both sides have the runs that ended in or just outside the
-- span that is compared, and a job counts if its last one ended inside.
WITH theirs AS MATERIALIZED (
    SELECT
        cluster, job_id, min(began) AS began, max(ended) AS ended, sum(seconds) AS seconds,
        if(count(DISTINCT account) = 1, any_value(account), NULL) AS account, bool_or(seconds IS NULL) AS is_unknown,
        sum(cpus * seconds) AS cpu_seconds, sum(gpus * seconds) AS gpu_seconds
    FROM $booked
    GROUP BY cluster, job_id
), ours AS (
    SELECT
        cluster, job_id, any_value(display_id) AS display_id, min(began) AS began, max(ended) AS ended,
        arg_max(account, ended) AS account, bool_and(has_end) AS is_final, count(*) AS runs,
        bool_or(state IN $continued OR NOT has_end) AS may_be_requeued, max(cpus) AS cpus, max(gpus) AS gpus,
        sum(counted) AS seconds, sum(cpus * counted) AS cpu_seconds, sum(gpus * counted) AS gpu_seconds
    FROM (
        SELECT a.*, if(counts_suspension, a.ended - a.began, a.seconds) AS counted
        FROM audited a
        JOIN $books USING (cluster)
        LEFT JOIN theirs t USING (cluster, job_id)
        WHERE (NOT ongoing AND a.ended BETWEEN since - $slack AND until + $slack)
            OR (a.began + tolerance < t.ended AND a.ended > t.ended)
    )
    GROUP BY cluster, job_id
), compared AS (
    SELECT
        cluster, coalesce(o.display_id, job_id) AS display_id,
        least(o.began, t.began) AS began, greatest(o.ended, t.ended) AS ended,
        o.account AS our_account, if(t.account IS NULL, o.account, nullif(t.account, '')) AS their_account,
        coalesce(o.cpu_seconds, 0) AS our_cpu, coalesce(o.gpu_seconds, 0) AS our_gpu,
        -- Where accounting gives no count, the lake's is used, so that only the time is compared.
        coalesce(t.cpu_seconds, t.seconds * coalesce(o.cpu_seconds / nullif(o.seconds, 0), o.cpus, 1), 0) AS their_cpu,
        coalesce(t.gpu_seconds, t.seconds * coalesce(o.gpu_seconds / nullif(o.seconds, 0), o.gpus), 0) AS their_gpu,
        tolerance * coalesce(runs, 1) * greatest(o.cpus, t.cpu_seconds / nullif(t.seconds, 0), 1) AS cpu_tolerance,
        tolerance * coalesce(runs, 1) * greatest(o.gpus, 1) AS gpu_tolerance
    FROM ours o
    FULL JOIN theirs t USING (cluster, job_id)
    JOIN $books USING (cluster)
    WHERE coalesce(t.ended, o.ended) BETWEEN since AND until AND is_unknown IS NOT true
        AND (lists_requeues OR may_be_requeued IS NOT true OR t.seconds > o.seconds)
        -- Either side may not have heard of the latest endings yet.
        AND CASE
            WHEN is_final AND abs(o.ended - t.ended) <= tolerance THEN true
            WHEN t.ended IS NULL OR (is_final AND o.ended > t.ended) THEN o.ended < booked_until
            ELSE t.ended < known_until
        END
), differences AS (
    SELECT cluster, lower(account) AS account, display_id, began, ended, sum(cpu) AS cpu, sum(gpu) AS gpu
    FROM (
        SELECT *, our_account AS account, our_cpu AS cpu, our_gpu AS gpu FROM compared
        UNION ALL SELECT *, their_account, -their_cpu, -their_gpu FROM compared
    )
    GROUP BY cluster, lower(account), display_id, began, ended
    HAVING abs(sum(cpu)) > max(cpu_tolerance) + 0.5 OR abs(sum(gpu)) > max(gpu_tolerance) + 0.5
)
SELECT
    cluster,
    format(
        'the lake has {} hours for {} than the scheduler''s accounting',
        if(if(abs(all_cpu) > 0.5, all_cpu, all_gpu) > 0, 'more', 'fewer'),
        coalesce('account ' || account, 'jobs without an account')
    ) AS problem,
    display_id, began, ended, cpu * sign(all_cpu) AS cpu_seconds, gpu * sign(all_gpu) AS gpu_seconds
FROM (
    SELECT *, sum(cpu) OVER accounts AS all_cpu, sum(gpu) OVER accounts AS all_gpu
    FROM differences
    WINDOW accounts AS (PARTITION BY cluster, account)
)
WHERE abs(all_cpu) > 0.5 OR abs(all_gpu) > 0.5
