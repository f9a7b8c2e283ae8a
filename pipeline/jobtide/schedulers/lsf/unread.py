"""The ordinary outputs of LSF that lack what jobtide needs, or that it has no parser for."""

from jobtide.parsing.format import UnreadOutput
from jobtide.schedulers.lsf import bhosts, bjobs

_JOBS = f'`bjobs -u all -a -json -o "{bjobs.FIELDS}"`'

UNREAD = (
    UnreadOutput(rb"^JOBID\W+USER\W+STAT\W+QUEUE|^No (?:unfinished )?job found", "the table of bjobs", _JOBS),
    UnreadOutput(rb"^Job <\d+[\d\[\]]*>, ", "the long output of bjobs, bhist or bacct", f"lsb.acct, or {_JOBS}"),
    UnreadOutput(rb"^HOST_NAME\W+(?:STATUS|NGPUS)", "the table of bhosts", f'`bhosts -json -o "{bhosts.FIELDS}"`'),
)
