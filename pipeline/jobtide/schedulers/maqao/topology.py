"""The Software Topology page: topology.html, or its text as copied from a browser."""

import re
from collections.abc import Iterator

from jobtide.model.observations import Observation
from jobtide.parsing import secrets
from jobtide.parsing.clock import checked_time
from jobtide.parsing.format import Format, Framing, Snapshot
from jobtide.parsing.limits import bounded
from jobtide.parsing.tables import Row, read_page
from jobtide.schedulers.maqao.tree import Dating, Node, Process, Profile, Thread, number

_COLUMNS = ("observedprocesses", "observedthreads", "time(s)")
_HEADER = r"ID[\s|,;]{1,80}Observed\sProcesses[\s|,;]{1,80}Observed\sThreads"
_HEADER_LINE = re.compile(rf"^.{{0,20}}?\b{_HEADER}", re.I | re.MULTILINE)
_ENTRY = re.compile(r"\W{0,40}(node|process|thread)\s+([\w.-]+)", re.I)
_FILLED = {"node": (0, 1, 2), "process": (1, 2), "thread": (2,)}  # the columns that each kind of row fills
# The settings run together, so a command ends at the next label. The name of the run's folder dates the profile.
_LABEL = rb"(?:MPI|Run) ++(?:Command|Directory):|(?i:Number|NB) ++\w++:|Dataset:|oneview_run_|</?(?:span|b|div|br)\b"
_COMMANDS = secrets.matches(rb"(?:Run|MPI) ++Command:(?:</b>)?((?:(?!%b).)*+)" % _LABEL)


def parse_text(snapshot: Snapshot) -> Iterator[Observation]:
    headers = list(_HEADER_LINE.finditer(snapshot.text))
    if not headers and (not snapshot.resumed or any(map(_ENTRY.match, snapshot.text.split("\n")))):
        raise ValueError("the table's header row, `ID  Observed Processes  Observed Threads  Time(s)`, is missing")
    # Several reports may have been pasted into one file, each with its settings above its table.
    starts = [header.start() for header in headers]
    for above, start, end in zip([0, *starts], starts, [*starts[1:], None], strict=False):
        header, *lines = snapshot.text[start:end].split("\n")
        separator = next((char for char in "\t|;," if char in header.strip()), None)
        rows = [_cells(line, separator) for line in lines if _ENTRY.match(line)]
        names = _cells(header, separator) if separator else ["ID", *_COLUMNS]
        yield _profile(snapshot.text[above:start], [names, *rows])


def parse_html(snapshot: Snapshot) -> Iterator[Observation]:
    text, tables = read_page(snapshot.text)
    rows = next((rows for rows in tables if rows and _COLUMNS[1] in map(_plain, rows[0])), None)
    if rows:
        yield _profile(text, rows)
    elif not snapshot.resumed:
        raise ValueError("the page has no table of nodes, processes and threads")


def _cells(line: str, separator: str | None) -> Row:
    if separator:
        return [cell.strip(' "\xa0') for cell in line.lstrip(f" {separator}").split(separator)]
    # If tabs have become spaces, the empty cells are lost, but each kind of row always fills the same columns.
    entry = _ENTRY.match(line)
    assert entry
    figures = [word for word in line[entry.end() :].split() if word[0].isdecimal()]
    cells = dict(zip(_FILLED[entry[1].lower()], figures, strict=False))
    return [entry[0], *(cells.get(index, "") for index in range(len(_COLUMNS)))]


def _profile(settings: str, rows: list[Row]) -> Profile:
    names, settings = [_plain(name) for name in rows[0]], settings.replace("\xa0", " ")
    if missing := [name for name in _COLUMNS if name not in names]:
        raise ValueError(f"the table lacks the column {missing[0]}")
    profile, indices = Profile([]), [names.index(name) for name in _COLUMNS]
    for row in rows[1:]:
        if row and (entry := _ENTRY.match(row[0])):
            processes, threads, seconds = (row[index] if index < len(row) else "" for index in indices)
            if seconds:
                _add(profile.nodes, entry[1].lower(), entry[2], _count(processes), _count(threads), number(seconds))
            profile.cut |= not seconds
    if not profile.nodes:
        raise ValueError("the table has no row for a node")
    if found := re.search(r"oneview_run_(\d{10})\b", settings):
        profile.started_at, profile.dating = checked_time(int(found[1])), Dating.WRAPPER
    if found := re.search(r"(?:Number|NB) processes:\s*(\d{1,9})", settings, re.I):
        profile.declared_processes = int(found[1])
    if found := re.search(r"(?:Number|NB) nodes:\s*(\d{1,9})", settings, re.I):
        shown = sum(node.process_count or 0 for node in profile.nodes)
        profile.cut |= len(profile.nodes) < int(found[1]) and shown < (profile.declared_processes or 0)
    if found := re.search(r"OV - (.{1,200}) - Topology", settings):
        profile.program = found[1]
    return profile


def _add(nodes: list[Node], kind: str, name: str, processes: int | None, threads: int | None, seconds: float) -> None:
    if kind == "node":
        nodes.append(Node(name, seconds, processes, threads))
    elif not nodes or (kind == "thread" and not nodes[-1].processes):
        raise ValueError(f"the row of {kind} {name[:40]} has no node and process above it")
    elif kind == "process":
        nodes[-1].processes.append(Process(bounded(number(name)), seconds, threads))
    else:
        nodes[-1].processes[-1].threads.append(Thread(bounded(number(name)), seconds))


def _count(text: str) -> int | None:
    return bounded(number(text)) if text else None


def _plain(name: str) -> str:
    return "".join(name.lower().split())


TEXT_FORMAT = Format(
    "maqao-text",
    "maqao",
    re.compile(_HEADER.replace(r"\sP", r"(?:\s|\xc2\xa0)P").replace(r"\sT", r"(?:\s|\xc2\xa0)T").encode(), re.I),
    parse_text,
    Framing.LISTING,
    is_complete=lambda data: b"ode " in data or b"hread " in data,
    secrets=_COMMANDS,
)
HTML_FORMAT = Format(
    "maqao-html",
    "maqao",
    re.compile(rb">\s*Observed Processes\s*</th>", re.I),
    parse_html,
    Framing.LISTING,
    is_complete=lambda data: b"</table>" in data[data.rfind(b"<t") :],
    secrets=_COMMANDS,
)
