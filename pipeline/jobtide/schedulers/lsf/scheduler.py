"""The descriptor of LSF, with the ordinary outputs that jobtide does not read."""

from jobtide.changes.job_rules import JobRules
from jobtide.logs.catalogue import InNodeLogs
from jobtide.parsing.format import UnreadOutput
from jobtide.schedulers.descriptor import Scheduler
from jobtide.schedulers.lsf import accounting, attempts, bhosts, bjobs, events, preset

_JOBS = f'`bjobs -u all -a -json -o "{bjobs.FIELDS}"`'
_FIELDS = rb"(?-i:STAT|QUEUE|EXEC_HOST|FROM_HOST|JOB_NAME|PROJ_NAME|RUN_TIME|JOBINDEX|SLOTS)"

_UNREAD = (
    UnreadOutput(rb"^(?=.*\bJOBID\b).*\b%b\b|^No (?:unfinished )?job found" % _FIELDS, "the table of bjobs", _JOBS),
    UnreadOutput(rb"^Job <\d+[\d\[\]]*>, ", "the long output of bjobs, bhist or bacct", f"lsb.acct, or {_JOBS}"),
    UnreadOutput(rb"^HOST_NAME\W+(?:STATUS|NGPUS)", "the table of bhosts", f'`bhosts -json -o "{bhosts.FIELDS}"`'),
)

SCHEDULER = Scheduler(
    formats=(bjobs.FORMAT, bhosts.FORMAT, accounting.FORMAT, events.FORMAT),
    unread=_UNREAD,
    in_node_logs=InNodeLogs(("lim", "res", "sbatchd", "mbatchd"), r"/lsf/[^/]+/job\.(\d+(?:\[\d+\])?)\."),
    preset=preset.PRESET,
    jobs=JobRules(attempts.RULE),
)
