"""The descriptor of Grid Engine, with the ordinary outputs that jobtide does not read."""

from jobtide.changes.job_rules import BY_PERIOD, JobRules
from jobtide.logs.catalogue import InNodeLogs
from jobtide.parsing.format import UnreadOutput
from jobtide.schedulers.descriptor import Scheduler
from jobtide.schedulers.gridengine import (
    accounting,
    attempts,
    audit,
    cell,
    preset,
    qacct,
    qconf,
    qhost,
    qstat,
    reporting,
)

_QUEUE = "`qstat -xml -f -r -ext -pri -F -u '*'`"
_ACCOUNTING = "the accounting or reporting file, or `qacct -j`"

_UNREAD = (
    UnreadOutput(rb"^job-ID +prior|^queuename +qtype", "the table of Grid Engine's qstat", _QUEUE),
    UnreadOutput(rb"<detailed_job_info|^job_number: +\d", "the output of `qstat -j`", _QUEUE),
    UnreadOutput(rb"^HOSTNAME +ARCH +NCPU", "the table of qhost", "`qhost -xml -q`"),
    UnreadOutput(rb"^(?:\w+ +)*WALLCLOCK +UTIME +STIME", "a summary by qacct", _ACCOUNTING),
    UnreadOutput(
        rb"^\d\d/\d\d/\d{4} [\d:.]+\| *\w+\|\S+\|[IWEC]\|", "the messages of a Grid Engine daemon", _ACCOUNTING
    ),
)

SCHEDULER = Scheduler(
    formats=(qstat.FORMAT, qhost.FORMAT, reporting.FORMAT, accounting.FORMAT, qacct.FORMAT, qconf.FORMAT),
    unread=_UNREAD,
    in_node_logs=InNodeLogs(("sge_*",)),
    preset=preset.PRESET,
    accounting=audit.ACCOUNTING,
    jobs=JobRules(BY_PERIOD._replace(locate=attempts.locate)),
    trackers=(cell.Cell,),
)
