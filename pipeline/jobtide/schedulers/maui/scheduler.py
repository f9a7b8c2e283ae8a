"""The descriptor of Maui, with the ordinary outputs that jobtide does not read."""

from pathlib import Path

from jobtide.changes.job_rules import BY_START_TIME, JobRules
from jobtide.parsing.format import UnreadOutput
from jobtide.schedulers.descriptor import Scheduler
from jobtide.schedulers.maui import cfg, header, headroom, log, preset, settings, showq, stats

_UNREAD = (
    UnreadOutput(rb"^(?:maui|moab) active for ", "the output of showstats", "Maui's stats file"),
    UnreadOutput(
        rb"^(?:checking )?job \S+(?: \(RM job \S+\))?\s+(?:AName: .*\s+)?State: ",
        "the output of checkjob",
        "`showq`, or `qstat -f -t`",
    ),
    UnreadOutput(rb"^(?:checking )?node \S+\s+State: ", "the output of checknode", "`pbsnodes -a`"),
    UnreadOutput(
        rb"^(?:diagnosing (?:node|job) |compute node summary)",
        "the output of diagnose or mdiag",
        "`showq` and `pbsnodes -a`",
    ),
    UnreadOutput(
        rb"^\d\d:\d\d:\d\d \d{10}(?::\d+)? +job +\S+ +JOB[A-Z]+ ", "Moab's events file", "the accounting log of PBS"
    ),
)

SCHEDULER = Scheduler(
    formats=(stats.FORMAT, showq.FORMAT, log.FORMAT, cfg.FORMAT, header.FORMAT),
    unread=_UNREAD,
    preset=preset.PRESET,
    jobs=JobRules(BY_START_TIME),
    trackers=(settings.Settings,),
    enrichers=(headroom.Headroom,),
    alert_rules=Path(__file__).with_name("rules.toml"),
)
