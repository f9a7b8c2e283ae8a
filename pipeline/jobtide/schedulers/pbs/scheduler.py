"""The descriptor of PBS, with the ordinary outputs that jobtide does not read."""

from jobtide.changes.job_rules import JobRules
from jobtide.logs.catalogue import InNodeLogs
from jobtide.parsing.format import UnreadOutput
from jobtide.schedulers.descriptor import Scheduler
from jobtide.schedulers.pbs import DIALECT, accounting, attempts, nodes, preset, qstat

_QUEUE = "`qstat -f -t`"
_NODES = "`pbsnodes -a`"
_ACCOUNTING = "the accounting log in server_priv/accounting"

_UNREAD = (
    UnreadOutput(rb"^ *Job ?id +(?:Name|Username) +(?:User|Queue) ", "qstat's table", _QUEUE),
    UnreadOutput(rb"<Data>\s*<Job>", "the XML of `qstat -x`", _QUEUE),
    UnreadOutput(rb"^Job Id: \d\S*\|\w+=", "the output of `qstat -F dsv`", _QUEUE),
    UnreadOutput(rb"^(?:Queue|Server) +(?:Max +Tot|Memory +CPU Time) ", "qstat's table of queues or servers", _QUEUE),
    UnreadOutput(rb"^(?:create queue|set server) \w", "the output of qmgr", _QUEUE),
    UnreadOutput(rb"<Data>\s*<Node>", "the XML of `pbsnodes -x`", _NODES),
    UnreadOutput(rb"^vnode +state +\w", "the table of `pbsnodes -S`", _NODES),
    UnreadOutput(rb"^[\w.-]+ {2,}(?:down|offline|state-unknown)\b", "the output of `pbsnodes -l`", _NODES),
    UnreadOutput(rb"^Job: \d\S*\s+\d\d/\d\d/\d{4} ", "the output of tracejob", _ACCOUNTING),
    UnreadOutput(
        rb"^\d\d/\d\d/\d{4} [\d:.]+;\w{2,4}; *(?:PBS_Server|Server@|pbs_mom|pbs_sched)",
        "the log of a PBS daemon",
        _ACCOUNTING,
    ),
)

SCHEDULER = Scheduler(
    formats=(accounting.FORMAT, qstat.TEXT_FORMAT, qstat.JSON_FORMAT, nodes.TEXT_FORMAT, nodes.JSON_FORMAT),
    unread=_UNREAD,
    in_node_logs=InNodeLogs(
        ("pbs_*", "PBS_*"), r"/(?:(?:pbs\w*\.(?:service|slice)/jobid|pbspro|torque)/|pbspro\.slice/pbspro-)([^/]+)"
    ),
    preset=preset.PRESET,
    jobs=JobRules(attempts.RULE, DIALECT.ids),
)
