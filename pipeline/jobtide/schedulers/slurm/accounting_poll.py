"""The preset's accounting poll. It lists the jobs that ended in a span, then fetches the full records of new ones.

The records are requested by id, because sacct leaves out the steps that ended before `--starttime`.
"""

import logging
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from math import inf
from typing import NamedTuple

import msgspec

from jobtide.schedulers.slurm import assoc_mgr, sacctmgr
from jobtide.schedulers.slurm.accounting_table import COLUMNS, WITHOUT_STEPS
from jobtide.schedulers.slurm.awaited import Awaited, selector
from jobtide.schedulers.slurm.queue_table import CELL, ROW_END
from jobtide_connectors.errors import JobtideError, NoAnswer, TooMuch
from jobtide_connectors.poll import RECORD_SEPARATOR, SECRET_MARK, Answer, Poll, Run, Span
from jobtide_connectors.simple_polls import utc_text

BATCH = 500  # attempts whose records are asked for at a time
# A job's last steps are recorded after its end, so a record that was fetched within this many seconds is fetched again.
SETTLING, SETTLING_IF_KILLED = 10, 60
ACCOUNTS_EVERY = 60  # polls from one request for the tree of accounts to the next
QUOTAS_EVERY = 15  # polls, likewise for the limits and the fair shares
TRIES = 3  # timeouts after which one job's record is taken without its steps
REMEMBERED = 3600  # seconds for which an ended job may still appear in the requested spans
# After a restart, the controller resends the ended jobs that it still lists, with changes. Steps that ended while
# it was down are reported within the next few minutes.
STILL_LISTED, STEPS_REPORTED = 900, 180
# Without --local, a federation may show each cluster its siblings' jobs, which would be billed twice.
SACCT = ("sacct", "--local", "--allusers", "--duplicates", "--parsable2", "--noconvert")
OWN_ENDINGS = "BF,CA,CD,DL,F,NF,OOM,PR,RQ,RS,TO"  # all but REVOKED, which ends the copy of another cluster's job
# Selecting by end time, unlike the default, includes jobs that were cancelled before they became eligible.
_ENDED = f"--state={OWN_ENDINGS},RV"
_LISTING = ("--allocations", "--noheader", "--format=JobIDRaw,JobID,Submit,Start,End,State")
_LISTED = re.compile(r"^(\d+)\|([^|\n]*)\|(\d+)\|(?:(\d+)|\w*)\|(\d+)\|(?:(COMPLETED|FAILED)|.*)$", re.MULTILINE)
_CANCELLED_BY_ANOTHER = re.compile(rb"(\x1fCANCELLED by )(\d+)(?=\x1f(?!\2\x1f))")
_TIMES = ("Submit", "Eligible", "Start", "End")  # Slurm 22.05 cuts one to its column's width, even in parsable output
_AGENT_QUEUE = re.compile(rb"DBD Agent queue size: *(\d+)")
_COUNTING_SINCE = re.compile(rb"Data since.*")  # the controller's start, or the midnight after it
log = logging.getLogger("jobtide")


class Ending(NamedTuple):
    began: int  # its start or, if it never ran, its end
    ended: int
    job_id: int
    submitted: int
    selector: str
    was_killed: bool

    @property
    def settled_at(self) -> int:
        return self.ended + (SETTLING_IF_KILLED if self.was_killed else SETTLING)


class Saved(msgspec.Struct):
    complete_until: float | None
    awaited: Awaited
    second_look: tuple[float, float] | None = None


class AccountingPoll(Poll):
    """Without `awaited`, it asks only for the spans that it is given."""

    windowed = True
    widest = 2 * 3600  # slurmdbd and sacct hold a whole listing in memory

    def __init__(self, run: Run, awaited: Awaited | None) -> None:
        self._run, self._awaited, self._polls = run, awaited, count()
        self._complete_until: float | None = None  # when the controller last had no records left to send
        self._controller_asked_at, self._is_sending = 0.0, False
        self._counting_since, self._answered_at = list[bytes](), 0.0  # from sdiag's last answer
        self._refetch: tuple[float, float] | None = None  # from which time to fetch all records again, and when
        self._backlog: list[Ending] = []
        self._batch, self._timeouts = BATCH, 0
        self._again_at: dict[Ending, float] = {}  # when to fetch each already fetched record again
        self._logins: dict[bytes, bytes] = {}
        self._columns: tuple[str, ...] | None = None

    async def extras(self) -> dict[str, bytes]:
        """A failure of these loses no job, so it is logged, and is not a failed poll."""
        number = next(self._polls)
        tree = {} if number % ACCOUNTS_EVERY else await self._tree()
        return tree | ({} if number % QUOTAS_EVERY else await self._quotas())

    async def _quotas(self) -> dict[str, bytes]:
        try:
            output = await self._run(assoc_mgr.COMMAND)
        except JobtideError as error:
            log.warning("the limits and fair shares could not be read, and will be tried again later: %s", error)
            return {}
        return {assoc_mgr.FORMAT.name: output} if output.startswith(assoc_mgr.TITLE) else {}

    async def _tree(self) -> dict[str, bytes]:
        try:
            settings = await self._run(("scontrol", "show", "config"))
            if not (cluster := re.search(rb"^ClusterName += *([\w.-]+)", settings, re.MULTILINE)):
                raise JobtideError("`scontrol show config` gives no ClusterName")
            request = ("sacctmgr", "--parsable2", "--readonly", "show", "account", "withassoc")
            tree = await self._run((*request, f"cluster={cluster[1].decode()}", sacctmgr.COLUMNS))
        except JobtideError as error:
            log.warning("the tree of accounts could not be read, and will be tried again later: %s", error)
            return {}
        return {sacctmgr.FORMAT.name: tree}

    def save(self) -> bytes | None:
        if self._awaited is None:
            return None
        return msgspec.msgpack.encode(Saved(self._complete_until, self._awaited, self._refetch))

    def restore(self, saved: bytes) -> None:
        state = msgspec.msgpack.decode(saved, type=Saved)
        self._complete_until, self._refetch = state.complete_until, state.second_look
        if self._awaited:
            self._awaited.attempts |= state.awaited.attempts

    async def poll(self, now: float, span: Span) -> Answer:
        backlog, self._backlog, data = self._backlog, [], _header(COLUMNS)
        if not backlog:
            complete_until = self._complete_until = self._complete_until or span.since
            is_complete = await self._has_sent_all(now)
            if is_complete and complete_until < span.since:
                self._complete_until = now
                return Answer(data, missed_since=complete_until)
            if is_complete and self._refetch and now >= self._refetch[1]:
                since, self._refetch = self._refetch[0], None
                self._again_at = {ending: at for ending, at in self._again_at.items() if ending.ended < since}
                return Answer(data, missed_since=since)
            backlog = await self._new_endings(now, span)
            self._complete_until = now if is_complete else complete_until
        if backlog:
            data, batch = await self._records(backlog)
            self._backlog = backlog[len(batch) :]
            for ending in batch:
                is_final = ending in self._again_at or (now > ending.settled_at and not self._is_sending)
                self._again_at[ending] = inf if is_final else max(ending.settled_at, now + SETTLING)
                if self._awaited:
                    self._awaited.remove((ending.job_id, ending.submitted))
        return Answer(await self._with_logins(data), has_more=bool(self._backlog))

    async def _has_sent_all(self, now: float) -> bool:
        """The controller queues records while slurmdbd is down, and may itself be down when slurmdbd returns."""
        if self._awaited is None or abs(now - self._controller_asked_at) < 30:
            return False
        self._controller_asked_at, waiting = now, None
        with suppress(JobtideError):
            waiting = _AGENT_QUEUE.search(statistics := await self._run(["sdiag"]))
            self._notice_restart(_COUNTING_SINCE.findall(statistics), now)
        self._is_sending = waiting is not None and int(waiting[1]) > 0
        return waiting is not None and not self._is_sending

    def _notice_restart(self, counting_since: list[bytes], now: float) -> None:
        if self._answered_at and counting_since != self._counting_since:
            since = self._refetch[0] if self._refetch else self._answered_at - STILL_LISTED
            self._refetch = since, now + STEPS_REPORTED
        self._counting_since, self._answered_at = counting_since, now

    async def _new_endings(self, now: float, span: Span) -> list[Ending]:
        """Returns the endings to fetch, sorted by start so that each batch covers as short a span as possible."""
        self._again_at = {ending: at for ending, at in self._again_at.items() if ending.ended > span.since - REMEMBERED}
        new = []
        for ending in await self._listing(span):
            if self._again_at.get(ending, now) <= now:
                new.append(ending)
            elif self._awaited:
                self._awaited.remove((ending.job_id, ending.submitted))
        listed = {(ending.job_id, ending.submitted) for ending in new}
        overdue = self._awaited.overdue(now, 4 * BATCH) if self._awaited and span.until >= now else {}
        if overdue := {key: name for key, name in overdue.items() if key not in listed}:
            late = await self._listing(Span(min(at for _, at in overdue), int(now) + 1), _jobs(overdue.values()))
            new += (ending for ending in late if (ending.job_id, ending.submitted) in overdue)
        return sorted(new)

    async def _listing(self, span: Span, *options: str) -> list[Ending]:
        output = (await self._run(_command(span, *_LISTING, *options))).decode(errors="replace")
        rows = _LISTED.findall(output)
        if len(rows) != output.count("\n"):
            raise JobtideError(f"sacct's list of endings cannot be read; it begins {output[:80]!r}")
        return [
            Ending(int(start or end), int(end), int(raw), int(submit), selector(raw, shown), not exited)
            for raw, shown, submit, start, end, exited in rows
        ]

    async def _records(self, backlog: list[Ending]) -> tuple[bytes, list[Ending]]:
        """Fetches as many records as fit in one reply. Returns the data, and the endings that it covers."""
        while True:
            batch = backlog[: self._batch]
            try:
                data = await self._table(batch)
            except (TooMuch, NoAnswer) as error:
                self._batch, is_slow = max(len(batch) // 4, 1), isinstance(error, NoAnswer)
                self._timeouts += is_slow and len(batch) == 1
                if len(batch) == 1 and (not is_slow or self._timeouts >= TRIES):
                    data, self._timeouts = await self._table(batch, "--allocations"), 0
                    return data + f"{WITHOUT_STEPS}{CELL}{batch[0].job_id}".encode() + ROW_END, batch
                if is_slow:
                    raise
            else:
                self._batch, self._timeouts = min(self._batch * 2, BATCH), 0
                return data, batch

    async def _table(self, batch: list[Ending], *options: str) -> bytes:
        """Fetches the records. A row starts with a newline and a secret before its time, so no name can fake one."""
        ends = [ending.ended for ending in batch]
        span, jobs = Span(min(batch[0].began, *ends), max(ends) + REMEMBERED), _jobs(each.selector for each in batch)
        columns = self._columns = self._columns or await self._offered_columns()
        widened = (f"{name}%40" if name in _TIMES else name for name in columns)
        layout = f"--delimiter={CELL}", f"--format={','.join(widened)}", "--noheader"
        output = await self._run(_command(span, jobs, *layout, *options), {"SLURM_TIME_FORMAT": f"{SECRET_MARK}%s"})
        above, *rows = (b"\n" + output).removesuffix(b"\n").split(b"\n" + RECORD_SEPARATOR)
        if above:
            raise JobtideError("sacct does not print its times as SLURM_TIME_FORMAT says")
        return _header(columns) + b"".join(row.replace(RECORD_SEPARATOR, b"") + ROW_END for row in rows)

    async def _offered_columns(self) -> tuple[str, ...]:
        """From 26.05, the kernel's log names a job only by its SLUID. An older sacct refuses that column."""
        with suppress(JobtideError):
            if b"SLUID" in (await self._run(["sacct", "--helpformat"])).split():
                return (*COLUMNS[:2], "SLUID", *COLUMNS[2:])
        return COLUMNS

    async def _with_logins(self, data: bytes) -> bytes:
        """Replaces the canceller's uid with a login, because an administrator may have no job that reveals it."""
        for uid in {uid for _, uid in _CANCELLED_BY_ANOTHER.findall(data)} - self._logins.keys():
            self._logins[uid] = uid
            with suppress(JobtideError):
                login = (await self._run(["getent", "passwd", uid.decode()])).partition(b":")[0]
                self._logins[uid] = login if re.fullmatch(rb"[\w.@-]+", login) else uid
        return _CANCELLED_BY_ANOTHER.sub(lambda found: found[1] + self._logins[found[2]], data)


def _header(columns: Iterable[str]) -> bytes:
    return CELL.join(columns).encode() + ROW_END


def _jobs(selectors: Iterable[str]) -> str:
    return f"--jobs={','.join(dict.fromkeys(selectors))}"


def _command(span: Span, *options: str) -> list[str]:
    return [*SACCT, _ENDED, f"--starttime={utc_text(span.since)}", f"--endtime={utc_text(span.until)}", *options]
