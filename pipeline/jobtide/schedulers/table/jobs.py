"""Parses a table whose columns have the names of the view `jobs`. Each row is an attempt."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from jobtide.model.observations import UNLIMITED, JobFacts, JobReport, Notice, Observation, Rank, Rejected, Usage
from jobtide.model.rows import STORED_JOBS
from jobtide.model.states import ENDED, FINAL, STARTED, stage
from jobtide.parsing.clock import best_fit
from jobtide.parsing.format import PARSE_ERRORS, Format, Framing, Snapshot
from jobtide.schedulers.table import cells, delimited, shares
from jobtide.schedulers.table.delimited import Header
from jobtide.wording import some

Values = dict[str, Any]  # by column, without the empty cells
_IDS = ("display_id", "array_job_id", "het_job_id")
_OWN = ("job_id", "display_id")
_TEXTS = ("name", "user_name", "account", "partition", "qos", "ended_by", "wckey", "reservation", "sluid")
_COUNTS = ("cpus", "gpus", "memory_bytes", "billing", "energy_joules", "signal")
_DURATIONS = ("wait_seconds", "run_seconds", "suspended_seconds", "time_limit_seconds", "cpu_seconds")
_TIMES = ("submitted_at", "started_at", "ended_at", "eligible_at", "last_seen_at")
_USAGE = tuple(name for name in Usage.__struct_fields__ if name != "cpu_seconds")
_STATES = {name: name for name in (*FINAL, *STARTED, "PENDING", "COMPLETING")} | {"CANCELED": "CANCELLED"}
_CLUSTER = re.compile(r"\w[\w.-]{0,99}")
_TOTALS = ("total", "totals", "sum", "grand total")  # a spreadsheet's last row
_SIGNS_OF_LIFE = ("run_seconds", "last_seen_at")
_FOR_A_BILL = ("user_name", "account", "cpus", "gpus")
_ROUNDING = 2  # seconds by which a run time may differ from the time between the start and the end
_OTHER_STATE = "a state is none of those in the view jobs, so it is kept only as native_state"
_FRACTION = "a count of CPUs or GPUs is not a whole number, and so is unknown"
_LONGER = "run_seconds is longer than the time from started_at to ended_at, which is used"


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    lines = snapshot.text.split("\n")
    header = delimited.header_in(snapshot.heading) or delimited.named(snapshot.columns, lines)
    readers = _readers(header, snapshot) if header else []
    endings: dict[object, object] = {}
    newest, running = dict[str | None, float](), list[JobReport]()
    for row in delimited.rows(lines, header):
        if row.header is not header and (header := row.header):
            readers, endings = _readers(header, snapshot), {}
            yield from _unread_columns(header)
        if not (header and row.cells and any(map(str.strip, row.cells))):
            continue
        try:
            if len(row.cells) < len(header.columns) or any(row.cells[len(header.columns) :]):
                raise ValueError(f"the row does not fit the {len(header.columns)} columns of the header")
            values = _values(row.cells, readers)
            if values.get("scheduler") == "htcondor":  # its 21.0 is no real number
                values |= _values(row.cells, [(place, name, cells.text) for place, name, _ in readers if name in _OWN])
            if values.get("job_id", "").lower() not in _TOTALS:
                reports = _reports(values, snapshot)
                _check_is_one_job(reports[-1], endings)
                report = reports[-1]
                if report.submitted_at or report.facts.started_at:
                    newest[report.cluster] = max(newest.get(report.cluster, 0), report.as_of)
                if report.state in STARTED and report.facts.started_at and values.keys().isdisjoint(_SIGNS_OF_LIFE):
                    running.append(report)
                else:
                    yield from reports
        except PARSE_ERRORS as error:
            yield Rejected(str(error), row.line, lines[row.line][:200])
    # A job that is shown as running had not ended by the newest time in the rows around it.
    yield from (replace(report, as_of=newest[report.cluster]) for report in running)
    if header is None:
        raise ValueError(f"no header row has job_id and one of {', '.join(delimited.TIMES)}")


def _check_is_one_job(report: JobReport, endings: dict[object, object]) -> None:
    """`endings` has the table's finished runs so far. A row that differs from one of them would replace it."""
    facts = report.facts
    if facts.started_at and facts.ended_at:
        run = report.cluster, report.job_id, report.submitted_at, facts.started_at, facts.restarts
        ending = facts.ended_at, facts.nodes
        if endings.setdefault(run, ending) != ending:
            raise ValueError("another row has this job_id and start, but ends otherwise: give each task its own id")


def _unread_columns(header: Header) -> Iterator[Notice]:
    """A column that a bill needs may be there under another name."""
    others = [name for name in header.columns if name and name not in STORED_JOBS]
    missing = [name for name in _FOR_A_BILL if name not in header.columns]
    if others and missing:
        reason = f"the table lacks {', '.join(missing)}, and has columns that are not read: {some(others)[:200]}"
        yield Notice(reason, "the header")


def _readers(header: Header, snapshot: Snapshot) -> list[tuple[int, str, Callable[[str], object]]]:
    mark = "," if header.delimiter == ";" else "."
    by_name: dict[str, Callable[[str], object]] = {
        **dict.fromkeys((*_TEXTS, "cluster", "state", "native_state", "reason"), cells.text),
        **dict.fromkeys(("user_name", "account"), cells.name),
        **dict.fromkeys((*_COUNTS, *_USAGE, "attempt"), partial(cells.amount, decimal_mark=mark)),
        **dict.fromkeys(_DURATIONS, partial(cells.seconds, decimal_mark=mark)),
        **dict.fromkeys(_TIMES, partial(cells.time, decimal_mark=mark, clock=snapshot.clock)),
        **dict.fromkeys(("job_id", *_IDS), cells.job_id),
        "exit_code": partial(cells.real, decimal_mark=mark),
        "time_unlimited": _is_true,
        "nodes": cells.nodes,
        "is_presumed": _is_true,
        "listed_by": lambda cell: cell != "[]",
        "gres": shares.read,
        "scheduler": str.lower,
    }
    return [(place, name, by_name[name]) for place, name in enumerate(header.columns) if name in by_name]


def _values(row: list[str], readers: list[tuple[int, str, Callable[[str], object]]]) -> Values:
    values = {}
    for place, name, read in readers:
        if (cell := row[place].strip()) not in cells.NOTHING:
            try:
                value = read(cell)
            except ValueError as error:
                raise ValueError(f"cannot read {name}: {error}") from None
            if value is not None and (value != () or name == "nodes"):
                values[name] = value
    return values


def _reports(values: Values, snapshot: Snapshot) -> list[JobReport]:
    if "job_id" not in values or values.keys().isdisjoint(("state", *delimited.TIMES)):
        raise ValueError("the row has no job_id, or neither a state nor a time")
    facts = JobFacts(**{name: values[name] for name in (*_IDS, *_TEXTS, "nodes") if name in values})
    report = JobReport(values["job_id"], Rank.ACCOUNTING, 0, facts, reason=values.get("reason"))
    report.cluster = values.get("cluster")
    if report.cluster and not _CLUSTER.fullmatch(report.cluster):
        raise ValueError("cannot read cluster: expected letters, digits, dots and dashes")
    _read_numbers(report, values)
    _read_times(report, values)
    _read_state(report, values)
    last_seen_at = values.get("last_seen_at", (0,))[0]
    report.as_of = facts.ended_at or max(last_seen_at, facts.started_at or 0, report.submitted_at or 0)
    if facts.started_at and facts.elapsed_seconds and not facts.ended_at:
        report.as_of = max(report.as_of, facts.started_at + facts.elapsed_seconds + (facts.suspended_seconds or 0))
    report.as_of, report.exported_at = report.as_of or snapshot.as_of, snapshot.as_of
    if values.get("is_presumed") or values.get("listed_by"):
        report.exported_at = None  # its lake counts it as running for as long as other jobs are reported
    reports = shares.as_held(report, values.get("gres")) if facts.started_at or facts.elapsed_seconds else [report]
    if facts.started_at and last_seen_at and stage(report.state) == ENDED and not facts.ended_at:
        reports.insert(-1, replace(report, state="RUNNING", usage=None))  # it counts for as long as it was seen
    return reports


def _read_numbers(report: JobReport, values: Values) -> None:
    facts = report.facts
    for name in _COUNTS:
        if name in values and values[name] % 1 and name in ("cpus", "gpus"):
            report.notices = (_FRACTION,)
        elif name in values:
            setattr(facts, name, round(values[name]))
    facts.restarts, facts.time_limit_seconds = _whole(values.get("attempt")), _whole(values.get("time_limit_seconds"))
    if values.get("time_unlimited"):
        facts.time_limit_seconds = UNLIMITED
    if abs(values.get("exit_code", 1 << 32)) < 1 << 32:
        facts.exit_code = int(values["exit_code"])
    usage: Values = {name: round(values[name]) for name in _USAGE if name in values}
    if usage or "cpu_seconds" in values:
        cpu_seconds = values.get("cpu_seconds")
        report.usage = Usage(cpu_seconds=None if cpu_seconds is None else float(cpu_seconds), **usage)


def _read_times(report: JobReport, values: Values) -> None:
    """In the hour that repeats, the readings are taken that keep the times in order and fit the durations."""
    facts, readings = report.facts, [values.get(name, (None,)) for name in _TIMES[:3]]
    wait, run = _whole(values.get("wait_seconds")), _whole(values.get("run_seconds"))
    facts.suspended_seconds = _whole(values.get("suspended_seconds"))
    report.submitted_at, facts.started_at, facts.ended_at = (each[0] for each in readings)
    if any(len(each) > 1 for each in readings):
        submits, starts, ends = readings
        if wait is not None and submits[0] and (starts[0] or run is not None):
            pairs = [(at, start or at + wait) for at in submits for start in starts]
            fitting = [(at, start) for at, start in pairs if abs(start - at - wait) <= 60]
            readings = [*zip(*fitting, strict=True), ends] if fitting else readings
        span = None if run is None else run + (facts.suspended_seconds or 0)
        report.submitted_at, facts.started_at, facts.ended_at = best_fit(readings, span, None)
        report.dst_ambiguous = True
    report.provisional, facts.eligible_at = not report.submitted_at, values.get("eligible_at", (None,))[0]
    if report.submitted_at and wait is not None and not facts.started_at and (run is not None or not facts.ended_at):
        facts.started_at = report.submitted_at + wait
    elif facts.started_at and wait is not None and not report.submitted_at:
        report.submitted_at, report.provisional = facts.started_at - wait, False
    if not (facts.started_at and facts.ended_at):
        is_run = run or facts.started_at  # a job that never ran may have a run time of 0
        facts.elapsed_seconds = run if is_run else None
    elif run is not None:
        report.stated_seconds = run
        not_running = facts.ended_at - facts.started_at - run
        if not_running < -_ROUNDING:
            report.notices += (_LONGER,)
        elif not_running > _ROUNDING and facts.suspended_seconds is None:
            facts.suspended_seconds = not_running


def _read_state(report: JobReport, values: Values) -> None:
    """Without a state, the times say how far the job has come, but not how it ended."""
    facts, stated = report.facts, values.get("state", "")
    report.native_state = values.get("native_state") or stated or None
    report.state = _STATES.get(stated) or _STATES.get(re.sub(r" BY \S+$|\+$", "", stated.upper()).replace(" ", "_"))
    if report.state is None:
        has_ended = facts.ended_at or facts.elapsed_seconds is not None
        report.state = "UNKNOWN" if has_ended or stated else "RUNNING" if facts.started_at else "PENDING"
        report.notices += (_OTHER_STATE,) if stated else ()
    if stage(report.state) < ENDED and report.state != "COMPLETING":
        facts.ended_at = None  # it is a forecast
    if report.state == "PENDING":
        facts.started_at = None


def _is_true(cell: str) -> bool:
    return cell.lower() in ("true", "t", "1")


def _whole(number: float | None) -> int | None:
    return None if number is None else int(number + 0.5)


def _clusters(snapshot: Snapshot) -> set[str]:
    lines, names = snapshot.text.split("\n"), set[str]()
    first = delimited.header_in(snapshot.heading) or delimited.named(snapshot.columns, lines)
    if (first and "cluster" in first.columns) or b"cluster" in snapshot.data.lower():
        for _, _, header, row in delimited.rows(lines, first):
            if header and row and "cluster" in header.columns and len(row) >= len(header.columns):
                names.add(row[header.columns.index("cluster")].strip())
    return {name for name in names - cells.NOTHING if _CLUSTER.fullmatch(name)}


def _check_columns(names: str) -> None:
    if not delimited.header_in(names):
        raise ValueError(f"the columns must include job_id, and one of {', '.join(delimited.TIMES)}")


def _records(data: bytes, snapshot: Snapshot) -> list[tuple[int, int]]:
    return [(start, end) for start, end, _ in delimited.spans(data, snapshot.heading, snapshot.columns)]


FORMAT = Format(
    "table",
    "table",
    re.compile(delimited.HEADER.encode(), re.IGNORECASE | re.MULTILINE),
    parse,
    Framing.LOG,
    complete_size=delimited.complete_size,
    heading=delimited.heading,
    clusters=_clusters,
    check_columns=_check_columns,
    records=_records,
    secrets=delimited.secrets,
)
