-- What each source reports on.
SELECT cluster, source, 'jobs' AS subject FROM job_sources
UNION SELECT DISTINCT cluster, source, 'nodes' FROM node_events
ORDER BY ALL
