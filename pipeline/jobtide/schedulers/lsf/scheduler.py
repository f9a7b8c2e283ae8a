"""The descriptor of LSF, with the ordinary outputs that jobtide does not read."""

from jobtide.changes.job_rules import BY_PERIOD, JobRules
from jobtide.parsing.format import UnreadOutput
from jobtide.schedulers.descriptor import Scheduler
from jobtide.schedulers.lsf import accounting, bhosts, bjobs, events, preset

_JOBS = f'`bjobs -u all -a -json -o "{bjobs.FIELDS}"`'

_UNREAD = (
    UnreadOutput(rb"^JOBID\W+USER\W+STAT\W+QUEUE|^No (?:unfinished )?job found", "the table of bjobs", _JOBS),
    UnreadOutput(rb"^Job <\d+[\d\[\]]*>, ", "the long output of bjobs, bhist or bacct", f"lsb.acct, or {_JOBS}"),
    UnreadOutput(rb"^HOST_NAME\W+(?:STATUS|NGPUS)", "the table of bhosts", f'`bhosts -json -o "{bhosts.FIELDS}"`'),
)

SCHEDULER = Scheduler(
    formats=(bjobs.FORMAT, bhosts.FORMAT, accounting.FORMAT, events.FORMAT),
    unread=_UNREAD,
    preset=preset.PRESET,
    jobs=JobRules(BY_PERIOD),
)
