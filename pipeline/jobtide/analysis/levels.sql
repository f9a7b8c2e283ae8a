-- The present figures of each cluster, for /metrics. A cluster with no recent data has none, because they are unknown.
-- Users can cause any number of partition lists and reasons, so only the commonest are kept apart.
WITH covered AS MATERIALIZED (
    SELECT cluster, known_until FROM coverage
), watched AS (
    FROM covered WHERE known_until >= $stale_before
), recent AS MATERIALIZED (
    FROM job_spans SEMI JOIN watched USING (cluster) WHERE ongoing OR ended_at >= $now - INTERVAL 1 DAY
), partitions AS (
    SELECT cluster, partition, left(partition, 100) AS label FROM recent GROUP BY cluster, partition
    QUALIFY row_number() OVER (PARTITION BY cluster ORDER BY contains(partition, ','), count(*) DESC, partition) <= 50
), labelled AS (
    SELECT recent.* REPLACE (if(partition IS NULL, '', coalesce(label, 'other')) AS partition)
    FROM recent LEFT JOIN partitions USING (cluster, partition)
), present AS (
    SELECT
        cluster, partition, state, cpus, gpus, memory_bytes, account, reason, queued_at, eligible_at, coalesce(task_count, 1) AS tasks,
        CASE
            WHEN state <> 'PENDING' OR reason IS NULL THEN ''
            -- A change between these two reasons is no event, so the last event may have either.
            WHEN kind_of_wait(reason) = '' THEN 'PriorityOrResources'
            ELSE regexp_extract(reason, '^[A-Za-z_ ]{0,40}').trim()
        END AS cause
    FROM labelled
    WHERE ongoing AND coalesce($now < overdue_at(state, started_at, time_limit_seconds, suspended_seconds), true)
), causes AS (
    SELECT cluster, cause, cause AS label FROM present GROUP BY cluster, cause
    QUALIFY row_number() OVER (PARTITION BY cluster ORDER BY cause <> '', count(*) DESC, cause) <= 20
), queue AS (
    SELECT cluster, partition, state, reason, sum(jobs) AS jobs, sum(tasks) AS tasks
    FROM (
        SELECT cluster, partition, state, coalesce(label, 'other') AS reason, 1 AS jobs, tasks
        FROM present LEFT JOIN causes USING (cluster, cause)
        -- An empty queue is a zero, and not a lack of data.
        UNION ALL SELECT cluster, partition, unnest(['RUNNING', 'PENDING']), '', 0, 0 FROM labelled GROUP BY cluster, partition
    )
    GROUP BY ALL
), machines AS MATERIALIZED (
    SELECT cluster, state, cpus, gpus, partitions
    FROM node_states SEMI JOIN watched USING (cluster) WHERE ended_at IS NULL AND NOT inferred
), members AS (
    SELECT cluster, unnest(partitions) AS partition, state, cpus, gpus FROM machines
), held AS (
    -- A partition with no running job uses none.
    SELECT cluster, partition, 0 AS cpus, 0 AS gpus, 0 AS memory_bytes FROM (SELECT cluster, partition FROM members UNION SELECT cluster, partition FROM present)
    ANTI JOIN (FROM present WHERE state IN ('CONFIGURING', 'RUNNING')) USING (cluster, partition)
    UNION ALL
    SELECT
        cluster, partition, sum(cpus) FILTER (state <> 'SUSPENDED'), sum(gpus), sum(memory_bytes)
    FROM present WHERE state IN ('CONFIGURING', 'RUNNING', 'SUSPENDED') GROUP BY ALL
), by_account AS (
    SELECT
        cluster, if(account IS NULL, '', coalesce(label, 'other')) AS label,
        coalesce(sum(cpus) FILTER (state IN ('CONFIGURING', 'RUNNING')), 0) AS cpus,
        coalesce(sum(gpus) FILTER (state <> 'PENDING'), 0) AS gpus, coalesce(sum(tasks) FILTER (state = 'PENDING'), 0) AS waiting
    FROM present LEFT JOIN (
        SELECT cluster, account, left(account, 100) AS label FROM recent GROUP BY cluster, account
        QUALIFY row_number() OVER (PARTITION BY cluster ORDER BY sum(cpus) DESC NULLS LAST, account) <= 50
    ) USING (cluster, account)
    GROUP BY 1, 2
), running_managers AS (
    FROM managers SEMI JOIN watched USING (cluster) WHERE state <> 'ended'
)
SELECT 'cluster_last_data_seconds' AS metric, [cluster] AS labels, epoch(known_until) AS value FROM covered
UNION ALL SELECT 'jobs', [cluster, partition, state, reason], jobs FROM queue
UNION ALL SELECT 'tasks', [cluster, partition, state, reason], tasks FROM queue
UNION ALL SELECT 'cpus_in_use', [cluster, partition], sum(cpus) FROM held GROUP BY ALL
UNION ALL SELECT 'gpus_in_use', [cluster, partition], sum(gpus) FROM held GROUP BY ALL
UNION ALL SELECT 'memory_in_use_bytes', [cluster, partition], sum(memory_bytes) FROM held GROUP BY ALL
UNION ALL SELECT 'account_cpus_in_use', [cluster, label], cpus FROM by_account
UNION ALL SELECT 'account_gpus_in_use', [cluster, label], gpus FROM by_account
UNION ALL SELECT 'account_tasks_waiting', [cluster, label], waiting FROM by_account
UNION ALL
SELECT 'longest_wait_seconds', [cluster, partition], greatest(max(epoch($now - greatest(queued_at, eligible_at))), 0)
FROM present WHERE state = 'PENDING' AND kind_of_wait(coalesce(reason, '')) = '' GROUP BY ALL
UNION ALL
SELECT 'started_wait_seconds', [cluster, partition, unnest(['0.5', '0.9'])], unnest(waits)
FROM (
    SELECT cluster, partition, quantile_disc(coalesce(eligible_wait_seconds, wait_seconds), [0.5, 0.9]) AS waits
    FROM labelled WHERE started_at >= $now - INTERVAL 1 DAY GROUP BY ALL
)
UNION ALL SELECT 'nodes', [cluster, state], count(*) FROM machines GROUP BY ALL
UNION ALL SELECT 'cpus', [cluster, state], sum(cpus) FROM machines GROUP BY ALL
UNION ALL SELECT 'gpus', [cluster, state], sum(gpus) FROM machines GROUP BY ALL
UNION ALL SELECT 'partition_nodes', [cluster, partition, state], count(*) FROM members GROUP BY ALL
UNION ALL SELECT 'partition_cpus', [cluster, partition, state], sum(cpus) FROM members GROUP BY ALL
UNION ALL SELECT 'partition_gpus', [cluster, partition, state], sum(gpus) FROM members GROUP BY ALL
UNION ALL SELECT 'manager_tasks', [cluster, 'waiting'], sum(tasks_waiting) FROM running_managers GROUP BY ALL
UNION ALL SELECT 'manager_tasks', [cluster, 'running'], sum(tasks_running) FROM running_managers GROUP BY ALL
UNION ALL
SELECT 'endings', [cluster, partition, outcome, window_name], sum(coalesce(task_count, 1))
FROM labelled, (VALUES ('1h', INTERVAL 1 HOUR), ('24h', INTERVAL 1 DAY)) windows(window_name, length)
WHERE NOT ongoing AND ended_at >= $now - length AND state NOT IN ('RESIZING', 'REVOKED')
GROUP BY ALL
