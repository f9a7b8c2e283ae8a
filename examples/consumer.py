"""Prints each failed job once, however often it is restarted. Usage: consumer.py CONFIG"""

import sys

from jobtide.consumer import JobEvent, subscribe

failures = {"type": ["job.seen", "job.state_changed"], "to_state": ["FAILED", "TIMEOUT", "NODE_FAIL", "OUT_OF_MEMORY"]}

for job in subscribe(JobEvent, where=failures, config=sys.argv[1], group="failures"):
    print(f"{job.occurred_at:%H:%M:%S} job {job.display_id} ended {job.to_state}", flush=True)
