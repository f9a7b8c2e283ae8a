"""A report folder's tables: lprof_categorization.csv for the threads, and local_vars.csv for the date."""

import csv
import re
from collections.abc import Iterator

from jobtide.model.observations import Observation
from jobtide.parsing.clock import checked_time
from jobtide.parsing.format import Format, Framing, Snapshot
from jobtide.parsing.limits import bounded
from jobtide.schedulers.maqao.tree import Dating, Node, Process, Profile, Thread, Variables, number

Row = dict[str, str]
_HEADER = r'^\W{0,4}Node"? *([;,\t|]) *"?Process"? *\1 *"?Thread\b'
_VARIABLE = re.compile(r'^\W{0,4}(\w+)"?[;,\t]"?([^;"\t\n]*)', re.MULTILINE)
_SUBTOTAL = "_ALL"
_WAITING = ("mpi (%)", "omp (%)", "pthread (%)")


def parse_threads(snapshot: Snapshot) -> Iterator[Observation]:
    profile = Profile([])
    nodes: dict[str, Node] = {}
    processes: dict[tuple[str, str], Process] = {}
    starts, slowest = [], 0.0
    for row in _rows(snapshot.text):
        if row is None:
            profile.cut = True
            continue
        seconds = number(row["time (s)"])
        slowest = max(slowest, seconds)
        if row["node"] == _SUBTOTAL:
            continue
        node = nodes.setdefault(row["node"], Node(row["node"]))
        node.seconds = max(node.seconds, seconds)
        if row["process"] == _SUBTOTAL:
            continue
        if (process := processes.get(key := (node.name, row["process"]))) is None:
            process = processes[key] = Process(bounded(number(row["process"])))
            node.processes.append(process)
        process.seconds = max(process.seconds, seconds)
        if row["thread"] != _SUBTOTAL:
            process.threads.append(Thread(bounded(number(row["thread"])), seconds, _useful(row, seconds)))
            starts.append(checked_time(number(row.get("#start time s") or "0")))
    if not nodes:
        raise ValueError("the table has no row for a node")
    profile.nodes = list(nodes.values())
    for process in processes.values():
        process.threads.sort(key=lambda thread: thread.id)
    # A subtotal is the time of the slowest thread below it.
    profile.cut |= slowest > max((thread.seconds for _, _, thread in profile.threads), default=0) + 0.01
    if started_at := min(filter(None, starts), default=None):
        profile.started_at, profile.dating = started_at, Dating.THREAD
    yield profile


def parse_variables(snapshot: Snapshot) -> Iterator[Observation]:
    variables = {name.lower(): value.strip() for name, value in _VARIABLE.findall(snapshot.text)}
    if stamp := variables.get("universal_timestamp"):
        hosts = re.findall(r"[\w.-]+", variables.get("hostnames", ""))
        yield Variables(checked_time(number(stamp.rstrip(","))), hosts)


def _rows(text: str) -> Iterator[Row | None]:
    """Yields each row, or None for a row that is truncated."""
    if not (header := re.search(_HEADER, text, re.I | re.MULTILINE)):
        raise ValueError("the header row, which starts Node;Process;Thread, is missing")
    try:
        first, *rows = csv.reader(text[header.start() :].strip().split("\n"), delimiter=header[1])
    except csv.Error as error:
        raise ValueError(f"unreadable CSV: {error}") from None
    names = [name.strip().lower() for name in first]
    while not names[-1]:
        names.pop()
    for needed in ("Node", "Process", "Thread", "Time (s)"):
        if needed.lower() not in names:
            raise ValueError(f"the table lacks the column {needed}")
    for row in rows:
        cells = [cell.strip() for cell in row]
        if any(cells[len(names) :]):
            raise ValueError(f"a row has more than the {len(names)} columns of the header")
        if len(list(filter(None, cells))) > 1 and cells != [name.strip() for name in first]:
            yield dict(zip(names, cells, strict=False)) if len(cells) >= len(names) else None


def _useful(row: Row, seconds: float) -> float:
    return seconds * max(1 - sum(number(row.get(name) or "0") for name in _WAITING) / 100, 0)


THREADS_FORMAT = Format(
    "maqao-csv",
    "maqao",
    re.compile(_HEADER.encode(), re.I | re.MULTILINE),
    parse_threads,
    Framing.LISTING,
    is_complete=lambda data: data.count(b"\n") > 1,
)
VARIABLES_FORMAT = Format(
    "maqao-vars",
    "maqao",
    re.compile(rb'^"?(?:universal_timestamp|maqao_version)"?[;,\t]"?\d', re.MULTILINE),
    parse_variables,
    Framing.LISTING,
    is_complete=bool,
)
