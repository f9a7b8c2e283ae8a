-- One row per period in which an attempt waited for one reason. The first starts when the attempt began to wait.
-- Uses: job_spans, pending_spans_of
FROM pending_spans_of('job_spans')
