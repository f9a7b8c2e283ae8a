"""The descriptor of HTCondor, with the ordinary outputs that jobtide does not read."""

from jobtide.changes.job_rules import BY_PERIOD, JobRules
from jobtide.logs.catalogue import InNodeLogs
from jobtide.parsing.format import UnreadOutput
from jobtide.schedulers.descriptor import Scheduler
from jobtide.schedulers.htcondor import (
    DIALECT,
    ad_files,
    ads_json,
    attempts,
    audit,
    event_log,
    missing_runs,
    preset,
    slots,
)

_QUEUE = "`condor_q -allusers -json`"
_SLOTS = "`condor_status -json`"

_UNREAD = (
    UnreadOutput(rb"^-- Schedd: \S+ : <", "the table of condor_q", _QUEUE),
    UnreadOutput(rb"^ *ID +OWNER +SUBMITTED +RUN_TIME", "the table of condor_history", "`condor_history -json`"),
    UnreadOutput(rb"^Name +OpSys +Arch +State", "the table of condor_status", _SLOTS),
    UnreadOutput(rb"^(?:AcceptedWhileDraining|SlotType|TotalSlots) = ", "the output of `condor_status -long`", _SLOTS),
    UnreadOutput(rb'<classads>|<a n="\w+">', "HTCondor's XML", f"{_QUEUE}, or an event log in its default format"),
    UnreadOutput(rb'"EventTypeNumber": ?\d', "an event log in JSON", "an event log in its default format"),
)

SCHEDULER = Scheduler(
    formats=(ads_json.FORMAT, slots.FORMAT, ad_files.FORMAT, event_log.FORMAT),
    unread=_UNREAD,
    in_node_logs=InNodeLogs(("condor*", "htcondor")),
    preset=preset.PRESET,
    accounting=audit.ACCOUNTING,
    jobs=JobRules(BY_PERIOD._replace(locate=attempts.locate, implied=missing_runs.estimates), DIALECT.ids),
)
