"""The preset's queue poll. It fetches a table of all jobs, and details for the few jobs that need them."""

import re
from contextlib import suppress
from itertools import compress
from operator import not_
from typing import NamedTuple

from jobtide.model.states import FINAL
from jobtide.schedulers.slurm import queue_arrays
from jobtide.schedulers.slurm.awaited import Awaited, selector
from jobtide.schedulers.slurm.missed_gpus import MissedGpus
from jobtide.schedulers.slurm.queue_arrays import Arrays, ids_of, is_within
from jobtide.schedulers.slurm.queue_details import Details, has_devices
from jobtide.schedulers.slurm.queue_table import CELL, COLUMNS, ROW_END, Detail, Row, was_suspended
from jobtide_connectors.errors import JobtideError, NoAnswer, TooMuch
from jobtide_connectors.poll import RECORD_SEPARATOR, SECRET_MARK, Answer, Poll, Run, Span

SQUEUE = ("squeue", "--local", "--all", "--sort=i")
TRIES = 3  # polls that request a job's details before giving up
MOST_TASKS = 1000  # above this many tasks, their arrays are requested instead
MOST_ARRAYS = 500  # above this many arrays, the whole queue is requested instead
SLOW_FOLDING = 100_000_000  # waiting arrays times listed jobs, at which squeue takes about 5 s longer
_FORMAT = {"SQUEUE_FORMAT2": f":0{CELL},".join(COLUMNS) + f":0{SECRET_MARK}"}
# Matches the "notable" rows, without their run times: all rows except those of pending jobs outside arrays.
_NOTABLE = re.compile(rb"\x1e\n[^\x1f]*+(\x1f[^\x1f]*+\x1f[^\x1f]*+\x1f(?!PENDING\x1f\d++\x1f[\d+]++\x1f)[^\x1e]*+)")
_SIZE = re.compile(r"\b(?:cpu|mem|node)=[^,]*")
_ACTIVE = ("CONFIGURING", "RUNNING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING")


class Known(NamedTuple):
    job_id: str
    display_id: str
    submit: str
    state: str
    size: int  # a hash of its CPUs, memory and number of nodes

    @classmethod
    def of(cls, row: Row) -> "Known":
        return cls(row.job_id, row.display_id, row.submit, row.state, hash(tuple(_SIZE.findall(row.tres))))


class QueuePoll(Poll):
    def __init__(self, run: Run, awaited: Awaited, missed: MissedGpus | None = None) -> None:
        self._run, self._awaited, self._details = run, awaited, Details(run)
        self._missed = missed or MissedGpus()
        self._known: dict[int, Known] | None = None  # the last poll's notable rows, by their hashes
        self._wanted: dict[str, tuple[Row, int]] = {}  # the jobs that lack details, and the tries left
        self._lists_tasks, self._may_list_tasks = False, True

    async def poll(self, now: float, span: Span) -> Answer:
        before = _waiting_arrays(self._known or {})
        known, new = self._scan(table := await self._table(before))
        arrays, listed = _waiting_arrays(known), table.count(RECORD_SEPARATOR)
        if not self._lists_tasks and (folded := await self._folded_tasks(known, arrays)):
            known, new = self._scan(table := queue_arrays.unfolded(table, folded, arrays, before))
        self._lists_tasks = self._may_list_tasks and len(arrays) * listed > SLOW_FOLDING / (1 + self._lists_tasks)
        gone = [each for key, each in (self._known or {}).items() if key not in known]
        self._note_endings(new, gone, now)
        self._note_wanted(new, gone)
        self._known = known
        missed = self._missed.see_queue(new, [each.job_id for each in gone])
        fetched = await self._fetch_details(listed)
        details = self._missed.details(missed) | fetched
        return Answer(table + b"".join(detail.as_row(job_id) for job_id, detail in details.items()))

    async def _table(self, arrays: Arrays) -> bytes:
        """Runs squeue. It scans all jobs for each pending array, which `--array` avoids; tasks are then merged here."""
        try:
            table = await self._run([*SQUEUE, "--states=all", *["--array"] * self._lists_tasks], _FORMAT)
        except NoAnswer:
            self._lists_tasks = not self._lists_tasks
            raise
        except TooMuch:
            self._may_list_tasks = self._lists_tasks = False
            raise
        if not table.endswith(ROW_END):
            raise JobtideError("squeue's table is cut short")
        return queue_arrays.folded(table, arrays) if self._lists_tasks else table

    def _scan(self, table: bytes) -> tuple[dict[int, Known], list[Row]]:
        """Returns the notable rows, and those of them that the last poll did not have."""
        texts, before = _NOTABLE.findall(table), self._known or {}
        keys = list(map(hash, texts))
        known, new = {key: before[key] for key in before.keys() & keys}, []
        for key, text in compress(zip(keys, texts, strict=True), map(not_, map(before.__contains__, keys))):
            with suppress(ValueError):  # the parser reports it
                row = Row.of(text)
                known[key] = Known.of(row)
                new.append(row)
        return known, new

    async def _folded_tasks(self, known: dict[int, Known], arrays: Arrays) -> list[bytes]:
        """Returns the rows of tasks that have their own records, but that squeue shows only in their array's range.

        This happens to a requeued task, which would otherwise seem to have vanished. It is already shown in the
        range while its epilog runs, when its state is still COMPLETING.
        """
        wanted = list(arrays)  # at first, any array may have such tasks
        if self._known is not None:
            gone = (each.display_id for key, each in self._known.items() if key not in known)
            wanted = [name for name in gone if is_within(name, arrays)]
        if len(wanted) > MOST_TASKS:
            wanted = sorted({name.partition("_")[0] for name in wanted})
        if not wanted:
            return []
        is_few = len(wanted) <= MOST_ARRAYS or "_" in wanted[0]
        command = [*SQUEUE, "--array", "--states=PD,CG", *[f"--jobs={','.join(wanted)}"] * is_few]
        with suppress(TooMuch):
            rows = (await self._run(command, _FORMAT)).split(ROW_END)[1:-1]
            own = {each.job_id for each in known.values()}
            return [text for text in rows if (ids := ids_of(text))[0] not in own and is_within(ids[1], arrays)]
        return []

    def _note_endings(self, new: list[Row], gone: list[Known], now: float) -> None:
        listed = {(row.job_id, row.submit) for row in new}
        over = [Known.of(row) for row in new if row.state in FINAL]
        over += (job for job in gone if job.state not in FINAL and (job.job_id, job.submit) not in listed)
        for job in over:
            if job.submit.isdecimal():
                self._awaited.add((int(job.job_id), int(job.submit)), selector(job.job_id, job.display_id), now)

    def _note_wanted(self, new: list[Row], gone: list[Known]) -> None:
        were_suspended = {each.job_id for each in gone if each.state == "SUSPENDED"}
        for each in gone:
            self._wanted.pop(each.job_id, None)
        sizes = {(each.job_id, each.submit): each.size for each in gone if each.state in _ACTIVE}
        for row in new:
            size_before = sizes.get((row.job_id, row.submit))
            is_resized = size_before is not None and size_before != Known.of(row).size
            if is_resized and row.state != "PENDING":
                self._wanted[row.job_id] = row, TRIES if row.state in _ACTIVE else 1
            elif row.state in _ACTIVE and (
                has_devices(row) or row.state == "SUSPENDED" or row.job_id in were_suspended or was_suspended(row)
            ):
                self._wanted[row.job_id] = row, TRIES

    async def _fetch_details(self, listed: int) -> dict[str, Detail]:
        """Fetches details, newest jobs first, because after a restart most older ones were already fetched."""
        rows = sorted((row for row, _ in self._wanted.values()), key=lambda row: row.start, reverse=True)
        found = await self._details.of(rows, listed)
        for job_id, detail in found.items():
            row, tries = self._wanted.pop(job_id)
            if detail:
                self._missed.see_devices(row, detail)
            # The controller may not have worked out the devices of a job that has only just started.
            if tries > 1 and not (detail and (detail.devices or not has_devices(row))):
                self._wanted[job_id] = row, tries - 1
        return {job_id: detail for job_id, detail in found.items() if detail}


def _waiting_arrays(known: dict[int, Known]) -> Arrays:
    return {job.job_id: job.display_id for job in known.values() if job.state == "PENDING" and "[" in job.display_id}
