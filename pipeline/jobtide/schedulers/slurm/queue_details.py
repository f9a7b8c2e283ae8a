"""Fetches what squeue's table cannot show about a started job: its devices, and when it was suspended or resized."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate, takewhile
from typing import NamedTuple

from jobtide.parsing.format import PARSE_ERRORS
from jobtide.schedulers.slurm import job_json, reply, resources, tolerant, values
from jobtide.schedulers.slurm.awaited import selector
from jobtide.schedulers.slurm.queue_table import Detail, Row
from jobtide_connectors.errors import JobtideError
from jobtide_connectors.poll import SECRET_MARK, Run

ONE_BY_ONE = 3  # jobs that one poll asks for by id, which costs the controller least
MOST_NODES = 1000  # of all jobs in one JSON reply, which lists each core of each node
WIDE = 100  # a job with at least this many nodes is requested by id instead
SMALL_QUEUE = 1000  # up to this many jobs, `scontrol` may list all of them in every poll
LISTING_EVERY = 3  # a larger queue is listed at most once in this many polls
_JSON_SINCE = (24, 5)  # before that, `squeue --json` prints every job, even if only some are requested
_SCONTROL = ("scontrol", "--local", "--all", "--details", "--oneliner", "show", "job")
# A name or comment can imitate any part of a record except the secret after its times. Only Slurm writes what follows.
_TRUSTED_PART = re.compile(r" SubmitTime=(\d+)\x1e(.*?) MinCPUsNode=", re.DOTALL)
_JOB_ID = re.compile(r"^JobId=(\d+) ", re.MULTILINE)
_TIMES = re.compile(r" StartTime=(\d+)\x1e.*? SuspendTime=(\w+)\x1e? SecsPreSuspend=(\d+)", re.DOTALL)
_RESIZE = re.compile(r" ResizeTime=(\d+)\x1e")
_DEVICES = re.compile(r" Nodes=(\S+) CPU_IDs=\S* Mem=\S* GRES=(\S+)")


class Identity(NamedTuple):
    """Identifies a job's current run, so that details are never assigned to another run."""

    job_id: str
    submit: str
    start: str
    is_suspended: bool


Found = dict[Identity, Detail]


class Details:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._has_json: bool | None = None
        self._polls_since_listing = LISTING_EVERY

    async def of(self, rows: list[Row], listed: int) -> dict[str, Detail | None]:
        """Fetches details for as many of the first rows as one poll can afford. None means that none were found."""
        self._polls_since_listing += 1
        by_id, together, found = rows[:ONE_BY_ONE], list[Row](), Found()
        if len(rows) > ONE_BY_ONE and await self._can_select_json():
            by_id = [row for row in rows if _width(row) >= WIDE][:ONE_BY_ONE]
            narrow = [row for row in rows if _width(row) < WIDE]
            together = narrow[: len(list(takewhile(MOST_NODES.__ge__, accumulate(map(_width, narrow)))))]
            found = await self._as_json(together) if together else {}
        elif len(rows) > ONE_BY_ONE and (listed <= SMALL_QUEUE or self._polls_since_listing >= LISTING_EVERY):
            listable = [row for row in rows if has_devices(row) and "\n" not in row.name + row.account + row.wckey]
            if len(listable) > ONE_BY_ONE:
                # That listing is filtered to the lines with devices, so the other jobs are still requested by id.
                together, taken = listable, set(listable)
                by_id = [row for row in rows if row not in taken][:ONE_BY_ONE]
                found, self._polls_since_listing = await self._as_text(only_lines_with=b"(IDX:"), 0
        for row in by_id:
            own = await self._as_text(selector(row.job_id, row.display_id))
            found |= {run: detail for run, detail in own.items() if run.job_id == row.job_id}
        return {row.job_id: found.get(_identity(row)) for row in (*by_id, *together)}

    async def _can_select_json(self) -> bool:
        if self._has_json is None:
            self._has_json = False
            with suppress(JobtideError):
                version = re.search(rb"(\d+)\.(\d+)", await self._run(["squeue", "--version"]))
                self._has_json = version is not None and tuple(map(int, version.groups())) >= _JSON_SINCE
        return self._has_json

    async def _as_json(self, rows: list[Row]) -> Found:
        jobs = ",".join(selector(row.job_id, row.display_id) for row in rows)
        try:
            output = await self._run(
                ["squeue", "--local", "--json", "--states=all", f"--jobs={jobs}"], {"SLURM_JSON": "compact"}
            )
            return dict(_read_json(output))
        except (JobtideError, *PARSE_ERRORS) as error:
            # Slurm may be built without JSON support. Any other failure is temporary.
            self._has_json = not re.search("serializer|data_parser", str(error))
            return {}

    async def _as_text(self, *job: str, only_lines_with: bytes = b"") -> Found:
        env = {"SLURM_TIME_FORMAT": f"%s{SECRET_MARK}"}
        with suppress(JobtideError):
            output = await self._run([*_SCONTROL, *job], env, only_lines_with=only_lines_with)
            return _read_text(output.decode(errors="replace"))
        return {}


def has_devices(row: Row) -> bool:
    """Returns whether the job has generic resources, even if the site's TRES do not count them."""
    return any("gres" in text for text in (row.tres, *row.requests))


def _identity(row: Row) -> Identity:
    return Identity(row.job_id, row.submit, row.start, row.state == "SUSPENDED")


def _width(row: Row) -> int:
    with suppress(ValueError):
        return (tres.nodes if (tres := resources.tres(row.tres)) else None) or 1
    return 1


def _read_json(output: bytes) -> Iterator[tuple[Identity, Detail]]:
    for raw in reply.Reply.of(output.decode(errors="replace")).jobs or ():
        with suppress(*PARSE_ERRORS):
            entry, _ = tolerant.decode(raw, job_json.Job)
            submit, start, suspend, ran = (
                reply.label(each) or ""
                for each in (entry.submit_time, entry.start_time, entry.suspend_time, entry.pre_sus_time)
            )
            # One entry per allocated node, in the order of the node list, with no names.
            devices = zip(values.hosts(entry.nodes), entry.gres_detail, strict=True) if entry.gres_detail else ()
            run = Identity(str(entry.job_id), submit, start, "SUSPENDED" in entry.job_state)
            held = tuple((node, given) for node, given in devices if given)
            yield run, Detail(suspend, ran, held, str(reply.moment(entry.resize_time) or ""))


def _read_text(output: str) -> Found:
    """A name may contain another job's id, so each id before the times is tried. Conflicting results are dropped."""
    claims: dict[Identity, set[Detail]] = {}
    start = 0
    for own in _TRUSTED_PART.finditer(output):
        before, start = output[start : own.start()], own.end()
        if times := _TIMES.search(own[2]):
            detail = Detail(times[2], times[3], tuple(_DEVICES.findall(own[2])), "".join(_RESIZE.findall(own[2])))
            is_suspended = before.rpartition(" JobState=")[2].startswith("SUSPENDED")
            for job_id in _JOB_ID.findall(before):
                claims.setdefault(Identity(job_id, own[1], times[1], is_suspended), set()).add(detail)
    return {run: details.pop() for run, details in claims.items() if len(details) == 1}
