"""The ordinary outputs of HTCondor that lack what jobtide needs, or that it has no parser for."""

from jobtide.parsing.format import UnreadOutput

_QUEUE = "`condor_q -allusers -json`"
_SLOTS = "`condor_status -json`"

UNREAD = (
    UnreadOutput(rb"^-- Schedd: \S+ : <", "the table of condor_q", _QUEUE),
    UnreadOutput(rb"^ *ID +OWNER +SUBMITTED +RUN_TIME", "the table of condor_history", "`condor_history -json`"),
    UnreadOutput(rb"^Name +OpSys +Arch +State", "the table of condor_status", _SLOTS),
    UnreadOutput(rb"^(?:AcceptedWhileDraining|SlotType|TotalSlots) = ", "the output of `condor_status -long`", _SLOTS),
    UnreadOutput(rb'<classads>|<a n="\w+">', "HTCondor's XML", f"{_QUEUE}, or an event log in its default format"),
    UnreadOutput(rb'"EventTypeNumber": ?\d', "an event log in JSON", "an event log in its default format"),
)
