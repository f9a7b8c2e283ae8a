"""Both families of PBS: Torque, and OpenPBS or PBS Pro."""

from jobtide.changes import by_start_time
from jobtide.changes.job_rules import JobRules
from jobtide.schedulers.descriptor import Scheduler
from jobtide.schedulers.pbs import accounting, job, nodes, preset, qstat

SCHEDULER = Scheduler(
    formats=(accounting.FORMAT, qstat.TEXT_FORMAT, qstat.JSON_FORMAT, nodes.TEXT_FORMAT, nodes.JSON_FORMAT),
    preset=preset.PRESET,
    jobs=JobRules(job.PbsIds(), job.locate, by_start_time.begin),
)
