"""Parses the table of accounting records that the preset requests from `sacct`. Its layout is that of the queue."""

import re
from collections.abc import Iterator

from jobtide.model.observations import Observation, Rejected
from jobtide.parsing.format import Format, Framing, Snapshot
from jobtide.parsing.records import matching
from jobtide.schedulers.slurm import sacct_rows
from jobtide.schedulers.slurm.queue_table import CELL, ROW_END
from jobtide.schedulers.slurm.table import Row

# A time comes first, because only times can carry the secret that starts a row. Text from users comes last.
COLUMNS = (
    *("Submit", "JobIDRaw", "JobID", "State", "UID", "ExitCode", "Eligible", "Start", "End", "ElapsedRaw", "Suspended"),
    *("Timelimit", "NodeList", "NCPUS", "ReqTRES", "AllocTRES", "MaxRSS", "MaxVMSize", "AveDiskRead", "AveDiskWrite"),
    *("TotalCPU", "ConsumedEnergyRaw", "TRESUsageInMax", "TRESUsageInTot"),
    *("User", "Partition", "QOS", "Reservation", "Account", "WCKey", "JobName"),
)
WITHOUT_STEPS = "WITHOUT_STEPS"  # starts a row that names a job whose steps could not be fetched
_USER_COLUMNS = 2  # the last columns, which hold text from users
_BATCH = 1000  # rows
_ROW = re.compile(rb"(?:\A|(?<=\x1e))\s*+([^\x1e]*+)\x1e")


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    texts = (found[1].decode(errors="replace") for found in _ROW.finditer(snapshot.data))
    names = next(texts, "").lower().split(CELL)
    if not {"jobidraw", "state"} <= set(names):
        raise ValueError("the table's header is not that of the Slurm preset")
    rows: list[tuple[int, Row | Rejected]] = []
    for cells in (text.split(CELL) for text in texts):
        # If a user's text contains the separator, that text is left out.
        row = dict(zip(names if len(cells) == len(names) else names[:-_USER_COLUMNS], cells, strict=False))
        if cells[0] == WITHOUT_STEPS:
            yield Rejected(f"the usage of job {cells[-1]} is unknown: sacct cannot list all its steps in one reply")
        elif len(cells) < len(names) or not row["jobidraw"].partition(".")[0].isdecimal():
            yield Rejected(f"a row does not fit the {len(names)} columns of the table")
        else:
            if len(rows) >= _BATCH and "." not in row["jobidraw"]:
                yield from sacct_rows.reports(rows, snapshot)
                rows = []
            rows.append((0, row))
    yield from sacct_rows.reports(rows, snapshot)
    if snapshot.data[snapshot.data.rfind(ROW_END[:1]) + 1 :].strip():
        yield Rejected("the table is cut short")


FORMAT = Format(
    "slurm-accounting",
    "slurm",
    re.compile(rb"^(?=Submit\x1fJobIDRaw\x1f[\w\x1f]*+\x1e)", re.MULTILINE),
    parse,
    Framing.LISTING,
    is_complete=lambda data: False,  # nothing shows whether more steps are to come
    records=matching(rb"(?<=\x1e\n)[^\x1e]*+\x1e\n(?:\w*+\x1f\d++\.[^\x1e]*+\x1e\n)*+"),  # a job and its steps
)
