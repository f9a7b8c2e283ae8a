-- One row per incident and attempt that it may have harmed.
-- Uses: faults_of, job_spans
FROM faults_of('job_spans')
