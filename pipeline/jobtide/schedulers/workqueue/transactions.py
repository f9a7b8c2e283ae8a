"""The transactions logs of Work Queue and TaskVine."""

import re
from collections.abc import Iterator
from functools import partial

from jobtide.model.observations import Observation
from jobtide.parsing.clock import checked_time
from jobtide.parsing.format import Format, Framing, Snapshot
from jobtide.parsing.lines import each_line

RECENT_STARTS = 20  # managers that may write to one file at a time
_LINE = re.compile(r"(\d{15,17})\s+(\d{1,10})\s+([A-Z_]+)\s+(.*)", re.A)
_START = re.compile(r"(\d{15,17})[ \t]+(\d{1,10})[ \t]+(?:MANAGER|MASTER)[ \t]+(?:\d+[ \t]+)?START\b", re.A)
_INTEGER = re.compile(r"-?\d{1,18}", re.A)
_NO_WORKER = "(null)"  # a status query, or a stray connection


class Transaction(Observation):
    pid: int
    started: int | None  # in microseconds; None if the log's beginning is missing
    micros: int

    @property
    def time(self) -> float:
        return self.micros / 1e6


class Started(Transaction):
    follows: tuple[int, int] | None  # the pid and start of the run before it in the same file


class Ended(Transaction):
    pass


class Connected(Transaction):
    worker_id: str
    address: str


class Disconnected(Transaction):
    worker_id: str
    cause: str


class Queued(Transaction):
    task_id: int
    category: str


class Dispatched(Transaction):
    task_id: int
    worker: str  # Work Queue gives the address, TaskVine the id


class Done(Transaction):
    task_id: int
    result: str
    exit_code: int | None


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    return each_line(snapshot, partial(_read, starts=_starts(snapshot.heading)), is_record=_LINE.match)


def _read(line: str, starts: dict[int, int]) -> Iterator[Transaction]:
    if not (match := _LINE.match(line)):
        raise ValueError("not a transaction, which starts with Unix microseconds and a process id")
    micros, pid, subject, words = int(match[1]), int(match[2]), match[3], match[4].partition("{")[0].split()
    checked_time(micros / 1e6)
    if subject in ("MANAGER", "MASTER"):
        if "START" in words:
            follows = next(reversed(starts.items()), None)
            starts.pop(pid, None)
            starts[pid] = micros
            yield Started(pid, micros, micros, follows)
        elif "END" in words:
            yield Ended(pid, starts.get(pid), micros)
    elif subject == "WORKER":
        yield from _worker(words, (pid, starts.get(pid), micros))
    elif subject == "TASK":
        yield from _task(words, (pid, starts.get(pid), micros))


def _worker(words: list[str], head: tuple[int, int | None, int]) -> Iterator[Transaction]:
    match words:
        case [worker_id, *_] if worker_id == _NO_WORKER or words[-1] == "STATUS_WORKER":
            return
        case [worker_id, address, "CONNECTION"] | [worker_id, "CONNECTION", address]:
            yield Connected(*head, worker_id, address)
        case [worker_id, _, "DISCONNECTION", cause] | [worker_id, "DISCONNECTION", cause]:
            yield Disconnected(*head, worker_id, cause)
        case _ if len(words) < 2 or words[-1].endswith("CONNECTION"):
            raise ValueError("the worker's line is cut short")


def _task(words: list[str], head: tuple[int, int | None, int]) -> Iterator[Transaction]:
    if len(words) < 2 or not _INTEGER.fullmatch(words[0]):
        raise ValueError("the task's line lacks its id or its state")
    task_id = int(words[0])
    match words[1:]:
        case ["WAITING" | "READY", *rest] if rest:
            yield Queued(*head, task_id, re.split(r" (?:FIRST|MAX)_RESOURCES\b", " ".join(rest))[0])
        case ["RUNNING", worker, *_]:
            yield Dispatched(*head, task_id, worker)
        case ["DONE", result, code, *_] if _INTEGER.fullmatch(code):
            yield Done(*head, task_id, result, int(code))
        case ["DONE", *_]:
            raise ValueError("the task's ending lacks its result or its exit code")
        case ["CANCELED" | "CANCELLED" as result, *_]:
            yield Done(*head, task_id, result, None)


def _starts(text: str) -> dict[int, int]:
    """Returns the start time of each pid, with the latest last."""
    found = [(int(pid), int(micros)) for micros, pid in _START.findall(text)]
    return dict(sorted(dict(found).items(), key=found.index)[-RECENT_STARTS:])


def _heading(data: bytes, heading: str) -> str:
    lines = (line.decode(errors="replace") for line in data.split(b"\n") if b"START" in line)
    starts = _starts("\n".join([heading, *lines]))
    return ",".join(f"{micros} {pid} MANAGER START" for pid, micros in starts.items())


def _format(scheduler: str, header: bytes, *lines: bytes) -> Format:
    signature = rb"^[ \t]*(?:# time \w+_pid %s|\d{15,17}[ \t]+\d+[ \t]+(?:%s))"
    pattern = re.compile(signature % (header, b"|".join(lines).replace(b" ", rb"[ \t]+")), re.MULTILINE)
    return Format(f"{scheduler}-log", scheduler, pattern, parse, Framing.LOG, heading=_heading)


WORK_QUEUE_FORMAT = _format(
    "workqueue",
    rb"(?:MANAGER|MASTER) START",
    rb"(?:MANAGER|MASTER) (?:START|END)",
    rb"WORKER \S+ \S+ (?:DIS)?CONNECTION",
    rb"TASK \d+ (?:WAITING \S+ \w+_RESOURCES \{|(?:RUNNING|WAITING_RETRIEVAL) \S+:\d|DONE \w+ \S+ \{)",
)
TASKVINE_FORMAT = _format(
    "taskvine",
    rb"MANAGER manager_pid",
    rb"MANAGER \d+ (?:START|END)",
    rb"WORKER \S+ (?:CONNECTION|DISCONNECTION|TRANSFER|CACHE_UPDATE)",
    rb"TASK \d+ (?:READY |(?:RUNNING|WAITING_RETRIEVAL) worker-)",
)
