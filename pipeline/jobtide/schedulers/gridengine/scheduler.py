"""The descriptor of Grid Engine."""

from jobtide.changes.job_rules import BY_PERIOD, JobRules
from jobtide.schedulers.descriptor import Scheduler
from jobtide.schedulers.gridengine import accounting, attempts, preset, qacct, qhost, qstat, reporting, unread

SCHEDULER = Scheduler(
    formats=(qstat.FORMAT, qhost.FORMAT, reporting.FORMAT, accounting.FORMAT, qacct.FORMAT),
    unread=unread.UNREAD,
    preset=preset.PRESET,
    jobs=JobRules(BY_PERIOD._replace(locate=attempts.locate)),
)
