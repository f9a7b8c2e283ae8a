"""Parses `sacct -P` with any columns in any order."""

import re
from collections.abc import Container, Iterator
from itertools import pairwise

import stringzilla

from jobtide.model.observations import Observation, Rejected
from jobtide.parsing.format import Format, Framing, Snapshot
from jobtide.schedulers.slurm import job, sacct_rows, secrets, values
from jobtide.schedulers.slurm.table import HEADER, Row, Table, full_names

_HEADER = re.compile(HEADER.encode(), re.IGNORECASE | re.MULTILINE)
_PADDED = rb"^ *JobID(?:Raw)? +\w[^\n]*\n-+ -+"
_HEADLESS = rb"^\d[\w.+\[\]%-]{0,200}+\|(?:[^\n|]*+\|){0,40}?(?:" + "|".join(job.STATES).encode() + rb")\b"
_OF_SQUEUE = {"st", "time", "time_limit", "time_left", "submit_time", "start_time", "nodelist(reason)", "tres_alloc"}
_NAME_THEM = "name them with --columns, or with columns in the source, or run sacct without -n"
_KEPT = 1 << 16  # bytes that wait for the rest of a table, because its rows are judged together
_SIGNATURE = re.compile(b"|".join((_HEADER.pattern, _PADDED, _HEADLESS)), re.IGNORECASE | re.MULTILINE)


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    for rows in _tables(snapshot):
        yield from sacct_rows.reports(rows, snapshot, may_be_clipped=True)


def _tables(snapshot: Snapshot, skipped: Container[str] = ()) -> Iterator[Iterator[tuple[int, Row | Rejected]]]:
    """Yields the rows under each header. They must all be taken before the next table is."""
    lines = snapshot.text.split("\n")
    table, index = Table.headed(snapshot.heading), 0
    if table is None and snapshot.columns:
        table, index = Table.named(snapshot.columns, lines, may_have_title=not snapshot.resumed)
    if table is None:
        index = next((index for index, line in enumerate(lines) if Table.headed(line)), -1)
        if re.search(_PADDED, snapshot.data[:4096], re.MULTILINE):
            raise ValueError("this is sacct's padded table, which cuts values short: run sacct with -P")
        if index < 0:
            raise ValueError(f"sacct's header row is missing, so the columns are unknown: {_NAME_THEM}")
        above = "\n".join(lines[:index]).encode()
        if first := re.search(_HEADLESS, above, re.MULTILINE):
            reason = f"the columns of the rows above the first header are unknown: {_NAME_THEM}"
            yield iter([(line := above.count(b"\n", 0, first.start()), Rejected(reason, line))])
    while index < len(lines):
        if headed := Table.headed(lines[index]):
            table, index = headed, index + 1
        assert table
        if _OF_SQUEUE.intersection(table.columns):
            raise ValueError("this is squeue's table, not sacct's: use `scontrol -d show job` or `squeue --json`")
        if "state" not in table.columns:
            raise ValueError("the State column is missing: add it to sacct's --format, or use sacct in place of sstat")
        yield table.rows(lines, index, skipped)
        index = table.reached


def _clusters(snapshot: Snapshot) -> set[str]:
    names = set[str]()
    if any("cluster" in text.lower() for text in (snapshot.heading, snapshot.columns or "", *_headers(snapshot.data))):
        for rows in _tables(snapshot, skipped=names):
            for _, row in rows:
                if isinstance(row, dict) and not sacct_rows.is_step(row, None):
                    names.add(row.get("cluster", "").strip())
    return {name for name in names if values.optional(values.cluster, name)}


def _records(data: bytes, snapshot: Snapshot) -> list[tuple[int, int]]:
    """A job's record includes its steps, and ends at the next job or header."""
    offsets = [0, *(found.end() for found in re.finditer(b"\n", data)), len(data)]
    rows = (each for rows in _tables(snapshot) for each in rows)
    jobs = {line for line, row in rows if isinstance(row, Rejected) or "." not in (row.get("jobidraw") or row["jobid"])}
    headers = {line for line, text in enumerate(snapshot.text.split("\n")) if Table.headed(text)}
    edges = sorted({*jobs, *headers, len(offsets) - 1})
    return [(offsets[first], offsets[after]) for first, after in pairwise(edges) if first in jobs]


def _check_columns(names: str) -> None:
    if not re.fullmatch(r"[a-zA-Z]\w{0,40}(,[a-zA-Z]\w{0,40}){0,200}", names):
        raise ValueError("expected the names of sacct's columns, such as JobID,User,State,Start,End")
    columns = full_names(names)
    if "state" not in columns or not {"jobid", "jobidraw"} & set(columns):
        raise ValueError("the columns must include State, and JobID or JobIDRaw")


def _headers(data: bytes) -> Iterator[str]:
    """Yields the header rows, last first."""
    lowered, end = data.lower(), len(data)
    while (word := stringzilla.rfind(lowered, b"jobid", 0, end)) >= 0:
        end = data.rfind(b"\n", 0, word) + 1
        line = data[end : end + 16384].partition(b"\n")[0].decode(errors="replace").strip("\r")
        if Table.headed(line):
            yield line


def _heading(data: bytes, heading: str) -> str | None:
    return next(_headers(data), None)


def _is_opaque(data: bytes) -> bool:
    if padded := re.search(_PADDED, data[:4096], re.MULTILINE):
        return b"submitl" in padded[0].lower()
    return not any(_headers(data))


def _complete_size(data: bytes, heading: str, idle: bool) -> int:
    """Returns the size up to the first row of a job near the end, because its steps and further lines may follow."""
    end = data.rfind(b"\n") + 1
    if idle or not (table := Table.headed(_heading(data[:end], heading) or heading)):
        return end
    end, cut, job_id = data.rfind(b"\n", 0, max(end - _KEPT, 0)) + 1, 0, None
    while end:
        start = data.rfind(b"\n", 0, end - 1) + 1
        row = table.whole_row(data[start:end].decode(errors="replace").rstrip("\r\n"))
        if row and "." not in (own_id := row.get("jobidraw") or row["jobid"]) and table.columns[0] != "jobname":
            if job_id not in (None, own_id):
                return cut
            cut, job_id = start, own_id
        if row and len(data) - start > 1 << 19:
            return cut or end
        end = start
    return 0


FORMAT = Format(
    "sacct",
    "slurm",
    _SIGNATURE,
    parse,
    Framing.LOG,
    complete_size=_complete_size,
    heading=_heading,
    clusters=_clusters,
    check_columns=_check_columns,
    records=_records,
    secrets=secrets.in_sacct,
    is_opaque=_is_opaque,
)
