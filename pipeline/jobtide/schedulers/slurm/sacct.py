"""Parses `sacct -P` with any columns in any order. The usage of steps is merged into their job."""

import re
from collections.abc import Callable, Iterator
from typing import TypeVar

from jobtide.model.observations import JobFacts, JobReport, Observation, Rank, Rejected, Usage
from jobtide.parsing.format import PARSE_ERRORS, Format, Framing, Snapshot
from jobtide.parsing.limits import bounded
from jobtide.schedulers.slurm import job, resources, values
from jobtide.schedulers.slurm.table import HEADER, Row, Table
from jobtide.schedulers.slurm.tolerant import Losses
from jobtide.schedulers.slurm.values import optional

T = TypeVar("T")
_HEADER = re.compile(HEADER.replace(r"\ufeff", r"\xef\xbb\xbf").encode(), re.IGNORECASE | re.MULTILINE)
_PADDED = rb"^ *JobID(?:Raw)? +\w[^\n]*\n-+ -+"
_HEADLESS = rb"^\d[\w.+\[\]%-]{0,200}+\|(?:[^\n|]*+\|){0,40}?(?:" + "|".join(job.STATES).encode() + rb")\b"
_SIGNATURE = re.compile(b"|".join((_HEADER.pattern, _PADDED, _HEADLESS)), re.IGNORECASE | re.MULTILINE)
_SHOWN_ID = re.compile(r"(\d+)(?:([_+])(.+))?")
_NO_USAGE = Usage()
_HOSTS_HELD = 200_000  # names in memory at a time


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    lines = snapshot.text.split("\n")
    table, index = Table.headed(snapshot.heading), 0
    if table is None:
        index = next((index for index, line in enumerate(lines) if Table.headed(line)), -1)
        if re.search(_PADDED, snapshot.data[:4096], re.MULTILINE):
            raise ValueError("this is sacct's padded table, which cuts values short: run sacct with -P")
        if index < 0 or re.search(_HEADLESS, "\n".join(lines[:index]).encode(), re.MULTILINE):
            raise ValueError("sacct's header row is missing, so the columns are unknown: run sacct without -n")
    while index < len(lines):
        if headed := Table.headed(lines[index]):
            table, index = headed, index + 1
        assert table
        if "state" not in table.columns:
            raise ValueError("sacct's State column is missing: add it to --format")
        *rows, (index, _) = table.rows(lines, index)
        yield from reports(rows, snapshot)


def reports(rows: list[tuple[int, Row | Rejected]], snapshot: Snapshot) -> Iterator[Observation]:
    """Yields the reports. Each job is held back for its steps, which follow it or, in sorted output, come later."""
    found: list[Observation] = []
    latest: dict[str, JobReport] = {}
    unread: dict[str, Rejected] = {}  # by column
    hosts = 0
    for line, row in rows:
        if isinstance(row, Rejected):
            found.append(row)
            continue
        job_id, is_step, _ = (row.get("jobidraw") or row["jobid"]).partition(".")
        usage = _usage(row, lost := Losses())
        for column in lost.keys() - unread.keys():
            unread[column] = Rejected(f"{column} is left unknown, here and wherever it is alike: {lost[column]}", line)
        if not is_step and hosts > _HOSTS_HELD:
            yield from found
            found, latest, hosts = [], {}, 0
        try:
            if not is_step:
                latest[job_id] = _job(job_id, row, usage, snapshot)
                found.append(latest[job_id])
                hosts += len(latest[job_id].facts.nodes or ())
            elif usage:
                # The job's own row already has the sum of its steps' CPU times, which is the larger.
                if owner := latest.get(job_id):
                    owner.usage = owner.usage.larger(usage) if owner.usage else usage
                else:
                    found.append(_stray_step(job_id, row, usage, snapshot))
        except PARSE_ERRORS as error:
            found.append(Rejected(str(error), line, f"job {job_id}"))
    yield from (*found, *(unread[column] for column in sorted(unread)))


def _job(job_id: str, row: Row, usage: Usage | None, snapshot: Snapshot) -> JobReport:
    shown = _SHOWN_ID.fullmatch(row.get("jobid", ""))
    if shown and job_id == shown[0] and (shown[3] or "").startswith("["):
        job_id = shown[1]  # the waiting tasks of an array keep its id
    exit_code, signal = optional(values.exit_status, row.get("exitcode")) or (None, None)
    suspended = values.duration(row.get("suspended"))
    facts = JobFacts(
        display_id=shown[0] if shown else None,
        array_job_id=shown[1] if shown and shown[2] == "_" else None,
        het_job_id=shown[1] if shown and shown[2] == "+" else None,
        restarts=optional(values.count, row.get("restarts")),
        name=values.job_name(row.get("jobname")),
        user_name=values.text(row.get("user")),
        account=values.text(row.get("account")),
        partition=values.text(row.get("partition")),
        qos=values.text(row.get("qos")),
        time_limit_seconds=optional(values.time_limit, row.get("timelimit") or row.get("timelimitraw") or None),
        exit_code=exit_code,
        signal=signal,
        suspended_seconds=None if suspended is None else int(suspended),
        cpus=values.count(row.get("alloccpus") or row.get("ncpus")) or values.count(row.get("reqcpus")),
        ended_by=row["state"].partition(" by ")[2].rstrip("+") or None,
        wckey=values.wckey(row.get("wckey")),
        reservation=values.text(row.get("reservation")),
        energy_joules=values.energy(row.get("consumedenergyraw") or row.get("consumedenergy")),
    )
    facts.memory_bytes = optional(_requested_memory, row, facts.cpus)
    run_time = values.count(row["elapsedraw"]) if "elapsedraw" in row else values.duration(row.get("elapsed"))
    texts = row.get("submit", ""), row.get("start", ""), row.get("end", "")
    times = job.read_times(snapshot.clock, texts, run_time, None)
    facts.eligible_at = optional(snapshot.clock.latest, row.get("eligible", ""), times.start or times.end)
    never_started = "start" in row and times.start is None
    fields = job.Fields(
        job_id=job_id,
        native_state=row["state"].partition(" ")[0].rstrip("+").upper(),
        times=times,
        facts=facts,
        nodes=() if never_started else values.hosts(row["nodelist"]) if "nodelist" in row else None,
        # After the job has started, this is only the last reason for which it waited.
        reason=values.text(row.get("reason")) if row["state"] == "PENDING" else None,
        run_time=run_time,
        tres=resources.tres(row.get("alloctres") or row.get("reqtres")),
        tres_is_allocated=bool(row.get("alloctres")),
        gres=resources.gres(row.get("allocgres")),
        user_id=row.get("uid") or None,
        usage=usage,
    )
    report = job.report(fields, Rank.ACCOUNTING, None)
    report.as_of = report.as_of or snapshot.at or snapshot.captured_at
    return report


def _requested_memory(row: Row, cpus: int | None) -> int | None:
    """Returns the total requested memory. Before 21.08, ReqMem ends in `c` (per CPU) or `n` (per node)."""
    text = row.get("reqmem", "").rstrip("?")
    times = {"c": cpus, "n": values.count(row.get("nnodes") or row.get("allocnodes"))}.get(text[-1:], 1)
    each = values.size(text.rstrip("cn"), unit=1 << 20)
    return bounded(each * times) if each and times else None


def _usage(row: Row, lost: Losses) -> Usage | None:
    def read(column: str, reader: Callable[[str | None], T]) -> T | None:
        return lost.read(column, reader, row.get(column))

    # sacct prints a CPU time of zero for what it has not measured.
    usage = Usage(
        max_rss_bytes=read("maxrss", values.size),
        max_vm_bytes=read("maxvmsize", values.size),
        cpu_seconds=read("totalcpu", values.duration) or None,
        disk_read_bytes=read("avediskread", values.size),
        disk_write_bytes=read("avediskwrite", values.size),
    )
    return usage if usage != _NO_USAGE else None


def _stray_step(job_id: str, row: Row, usage: Usage, snapshot: Snapshot) -> JobReport:
    at = snapshot.clock.latest(row.get("start", ""), None)
    return JobReport(job_id, Rank.ACCOUNTING, at or 0, JobFacts(), state_at=at, provisional=True, usage=usage)


def _heading(data: bytes, heading: str) -> str | None:
    starts = [data.rfind(b"\n", 0, found.start()) + 1 for found in re.finditer(b"jobid", data.lower())]
    lines = (data[at : at + 16384].partition(b"\n")[0].decode(errors="replace").strip("\r") for at in starts[::-1])
    return next((line for line in lines if Table.headed(line)), None)


def _complete_size(data: bytes, heading: str, idle: bool) -> int:
    """Returns the size up to the last job row, because that job's steps and further lines may still follow."""
    end = data.rfind(b"\n") + 1
    if idle or not (table := Table.headed(_heading(data[:end], heading) or heading)):
        return end
    while end:
        start = data.rfind(b"\n", 0, end - 1) + 1
        row = table.whole_row(data[start:end].decode(errors="replace").rstrip("\r\n"))
        if row and "." not in (row.get("jobidraw") or row["jobid"]) and table.columns[0] != "jobname":
            return start
        if row and len(data) - start > 1 << 19:
            return end
        end = start
    return 0


FORMAT = Format("sacct", "slurm", _SIGNATURE, parse, Framing.LOG, complete_size=_complete_size, heading=_heading)
