-- Parameters: cluster, job_id, started_at
-- Recognises an attempt that retention has removed, whatever key it has, and does not name it.
md5(concat_ws('/', cluster, job_id, epoch_ms(started_at)))[:20]
