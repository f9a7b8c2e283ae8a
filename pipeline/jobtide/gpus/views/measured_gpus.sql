-- `measure_gpus`, taken from the summary wherever that is up to date.
-- Parameters: wanted
-- Uses: gpu_summary, measure_gpus
TABLE
WITH stored AS MATERIALIZED (
    FROM gpu_summary SEMI JOIN query_table(wanted) USING (cluster, host, day, began, ended, signature)
), not_stored AS (
    FROM query_table(wanted) ANTI JOIN stored USING (cluster, host, began, ended)
)
FROM stored UNION ALL BY NAME FROM measure_gpus('not_stored')
