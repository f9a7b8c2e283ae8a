"""The descriptor of LSF."""

from jobtide.changes.job_rules import BY_PERIOD, JobRules
from jobtide.schedulers.descriptor import Scheduler
from jobtide.schedulers.lsf import accounting, bhosts, bjobs, events, preset, unread

SCHEDULER = Scheduler(
    formats=(bjobs.FORMAT, bhosts.FORMAT, accounting.FORMAT, events.FORMAT),
    unread=unread.UNREAD,
    preset=preset.PRESET,
    jobs=JobRules(BY_PERIOD),
)
