"""The descriptor of histories that no particular scheduler wrote."""

from jobtide.changes.job_rules import JobRules
from jobtide.schedulers.descriptor import Scheduler
from jobtide.schedulers.table import attempts, jobs, swf

SCHEDULER = Scheduler(formats=(jobs.FORMAT, swf.FORMAT), jobs=JobRules(attempts.RULE))
