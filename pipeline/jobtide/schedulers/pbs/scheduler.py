"""The descriptor of PBS."""

from jobtide.changes.job_rules import BY_START_TIME, JobRules
from jobtide.schedulers.descriptor import Scheduler
from jobtide.schedulers.pbs import DIALECT, accounting, job, nodes, preset, qstat, unread

SCHEDULER = Scheduler(
    formats=(accounting.FORMAT, qstat.TEXT_FORMAT, qstat.JSON_FORMAT, nodes.TEXT_FORMAT, nodes.JSON_FORMAT),
    unread=unread.UNREAD,
    preset=preset.PRESET,
    jobs=JobRules(BY_START_TIME._replace(locate=job.locate), DIALECT.ids),
)
