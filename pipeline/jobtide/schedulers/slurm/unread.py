"""Slurm's ordinary outputs that lack the times or states that jobtide needs."""

from jobtide.parsing.format import UnreadOutput
from jobtide.schedulers.slurm import sacctmgr

_QUEUE = "`scontrol -d show job` or `squeue --json`"
_NODES = "`scontrol show node` or `sinfo --json`"
_ACCOUNTING = "`sacct -a -D -P --format=JobID,JobIDRaw,User,Account,State,Submit,Start,End,AllocTRES`"
_ACCOUNTS = f"`sacctmgr -P show account withassoc {sacctmgr.COLUMNS}`"

UNREAD = (
    UnreadOutput(rb"^\W*JobID\b.*\b(?:MaxVMSize|AveCPU|AveRSS)\b", "the output of sstat", _ACCOUNTING),
    UnreadOutput(rb"^\W*JOBID\b.*\bPRIORITY\b.*\b(?:FAIRSHARE|AGE|SITE)\b", "the output of sprio", _QUEUE),
    UnreadOutput(
        rb"^(?=[^=\d\n]*$)(?=.*\b(?:JOBID|STEPID)\b).*\b(?:ST|STATE|NODELIST|PARTITION)\b", "squeue's table", _QUEUE
    ),
    UnreadOutput(rb"^ *\d[\d_+\[\]%,-]* +\S+ +\S+ +\S+ +(?:PD|R|CG|CF|S) +[\d:-]+ +\d+ ", "squeue's table", _QUEUE),
    UnreadOutput(
        rb"^\W*(?:PARTITION|NODELIST|HOSTNAMES|AVAIL)\b.*\b(?:AVAIL|STATE|NODES|GRES)\b", "sinfo's table", _NODES
    ),
    UnreadOutput(rb"^\W*REASON +USER +TIMESTAMP\b", "the output of `sinfo -R`", _NODES),
    UnreadOutput(rb"^PartitionName=\S+\s+AllowGroups=", "the output of `scontrol show partition`", _NODES),
    UnreadOutput(rb"^ReservationName=\S+ StartTime=", "the output of `scontrol show reservation`", _NODES),
    UnreadOutput(rb"^StepId=\d+\.\S+ UserId=", "the output of `scontrol show step`", _ACCOUNTING),
    UnreadOutput(rb"^Job ID: \d+\s+(?:Array Job ID: \S+\s+)?Cluster: ", "the output of seff", _ACCOUNTING),
    UnreadOutput(
        rb"^(?:Usage|Time|Units are) (?:reported )?in \w+ ?\w*\s*\n-{20}", "the output of sreport", _ACCOUNTING
    ),
    UnreadOutput(rb"^\W*Account\W+User\W+RawShares\b", "the output of sshare", _ACCOUNTING),
    UnreadOutput(rb"^\W*Cluster\W+Account\W+User\W+Partition\W+Share\b", "sacctmgr's default table", _ACCOUNTS),
    UnreadOutput(rb"^\d[\w.+]* {2,}\S.* [A-Z_+]{6,} +\d+:\d+ *$", "sacct's padded table", _ACCOUNTING),
    UnreadOutput(rb"^Configuration data as of ", "the output of `scontrol show config`", _QUEUE),
    UnreadOutput(rb"^\W*Cluster\W.*\b(?:Proper Name|Reported)\b", "the output of sreport", _ACCOUNTING),
    UnreadOutput(rb"^\[[\dT:.-]+\] (?:slurmdbd version |accounting_storage/as_mysql)", "slurmdbd's log", _ACCOUNTING),
    UnreadOutput(rb"^sdiag output at ", "the output of sdiag", _QUEUE),
    UnreadOutput(
        rb"^(?:!!str )?(?:meta|jobs|nodes|sinfo):(?: !!\w+)?\n *-? *(?:!!|plugin|account|architecture|port)",
        "Slurm's YAML",
        "--json in place of --yaml",
    ),
    UnreadOutput(
        rb"^\[[\dT:.-]+\] (?:slurmd version |Launching batch job |\[\d+\.\w+\] )", "slurmd's log", "slurmctld's log"
    ),
)
