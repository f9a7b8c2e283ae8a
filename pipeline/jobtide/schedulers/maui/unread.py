"""The ordinary outputs of Maui and Moab that jobtide has no parser for."""

from jobtide.parsing.format import UnreadOutput

UNREAD = (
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
