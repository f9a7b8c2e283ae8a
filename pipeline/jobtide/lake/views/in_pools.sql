-- Rows about jobs, each under the cluster that has its nodes.
-- Parameters: facts
-- Uses: pools
TABLE
SELECT f.* REPLACE (coalesce(pool, cluster) AS cluster) FROM query_table(facts) f LEFT JOIN pools USING (cluster)
