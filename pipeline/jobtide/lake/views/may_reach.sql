-- False for most attempts that were over by that time. It changes no result, but lets DuckDB skip their files.
-- Parameters: ended_at, moment
ended_at IS NULL OR ended_at >= moment::TIMESTAMPTZ - INTERVAL 1 DAY
