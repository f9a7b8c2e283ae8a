-- Narrows tables to the rows that one session's viewer may see. Any other table is closed, unless `allowed.py` lists it.
CREATE TEMP VIEW job_spans AS FROM memory.main.job_spans WHERE $visible;
CREATE TEMP VIEW jobs AS FROM memory.main.jobs WHERE $visible;
CREATE TEMP VIEW job_list AS FROM memory.main.job_list WHERE $visible;
CREATE TEMP VIEW gpu_spans AS FROM memory.main.gpu_spans WHERE $visible;
CREATE TEMP VIEW gpu_allocations AS FROM memory.main.gpu_allocations WHERE $visible;
CREATE TEMP VIEW bars AS FROM memory.main.bars WHERE $visible;
CREATE TEMP VIEW lost_jobs AS FROM memory.main.lost_jobs WHERE $visible;
CREATE TEMP VIEW quota_spans WITH (defer_binding) AS FROM memory.main.quota_spans WHERE $visible;
CREATE TEMP VIEW profiles AS FROM memory.main.profiles SEMI JOIN temp.main.job_spans USING (run_key);
-- The subject of a budget's alert begins with its account.
CREATE TEMP VIEW alerts AS
SELECT * EXCLUDE (account)
FROM (SELECT *, if(rule = 'budget_near', split_part(subject, '/', 1), NULL) AS account FROM memory.main.alerts) WHERE $visible;
CREATE TEMP VIEW managers AS
SELECT * EXCLUDE (user_name, account)
FROM (SELECT *, owner AS user_name, NULL::VARCHAR AS account FROM memory.main.managers) WHERE $visible;
CREATE TEMP VIEW worker_changes AS FROM memory.main.worker_changes SEMI JOIN temp.main.managers USING (run_key);
CREATE TEMP VIEW manager_events WITH (defer_binding) AS FROM memory.main.manager_events SEMI JOIN temp.main.managers USING (run_key);
CREATE TEMP VIEW profile_threads WITH (defer_binding) AS FROM memory.main.profile_threads SEMI JOIN temp.main.profiles USING (profile_key);
CREATE TEMP VIEW expired_use WITH (defer_binding) AS
SELECT cluster, account, began_at, if(user_name IS NULL OR $visible, user_name, '') AS user_name FROM memory.main.expired_use;

-- On a shared node, any line of the log may be about someone else. So a fault keeps only the catalogue's words.
CREATE TEMP VIEW job_faults AS FROM memory.main.job_faults WHERE $visible;
CREATE TEMP VIEW faults AS
SELECT * REPLACE (NULL::VARCHAR AS text, NULL::VARCHAR AS named_job) FROM memory.main.faults SEMI JOIN temp.main.job_faults USING (fault_id);
CREATE TEMP VIEW node_failures AS SELECT * EXCLUDE (jobs_killed, users, lost_gpu_hours) FROM memory.main.node_failures;
-- These only tell whether there are logs.
CREATE TEMP VIEW fault_events WITH (defer_binding) AS SELECT cluster, began_at, last_at FROM memory.main.fault_events;
CREATE TEMP VIEW log_lines WITH (defer_binding) AS SELECT cluster, logged_at FROM memory.main.log_lines;
