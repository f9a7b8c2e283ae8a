"""The stats file, or workload trace: one line for each job that has ended."""

import re
from collections.abc import Iterator

from jobtide.model.observations import UNLIMITED, JobReport, Observation, Rank
from jobtide.parsing.clock import checked_time
from jobtide.parsing.format import Format, Framing, Snapshot
from jobtide.parsing.limits import bounded
from jobtide.parsing.lines import each_line
from jobtide.schedulers.maui.job import job_report

FIELDS = 44
_FRONT = r"\S+[ \t]+-?\d+[ \t]+-?\d+[ \t]+\S+[ \t]+\S+[ \t]+\d+[ \t]+[A-Za-z]+[ \t]+\S+(?:[ \t]+\d+){4}[ \t]"
_RECORD = re.compile(_FRONT)
# Fields 29 to 38. The executable and the comment before them may hold spaces.
_BACK = re.compile(r"(?<!\S)-?\d+ [\d.]+ \S+ (\S+) (\S+) \S+ \S+ \d+ \d+ (\S+)(?: \S+){5,6}\Z")
_NOTHING = {"[NONE]", "[ALL]", "[DEFAULT]", "DEFAULT", "[NOBODY]"}
_SIZE = re.compile(r"(\d+)([MGT]?)")
_WHOLE_NODES = "each task had a whole node, whose CPUs the record does not count: add the accounting log of PBS"
_FOREVER = 100 * 86400 - 1  # the limit that Maui gives a job that asks for none


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    return each_line(snapshot, _read, is_record=_RECORD.match)


def _read(line: str) -> Iterator[JobReport]:
    words = line.split()
    if words[0] == "VERSION":
        return
    back = _BACK.search(" ".join(words[28:])) if _RECORD.match(line) else None
    if not back:
        raise ValueError(f"not a whole stats record, which has {FIELDS} fields")
    field = dict(enumerate(words, 1))  # numbered as in Maui's manual
    submitted_at, started_at, ended_at = (checked_time(int(field[number])) or None for number in (9, 11, 12))
    report = job_report(field[1], field[7], Rank.COMPLETION_LOG, ended_at or started_at or submitted_at or 0)
    report.submitted_at, facts = submitted_at, report.facts
    facts.started_at, facts.ended_at = started_at, ended_at
    facts.user_name, facts.account = _text(field[4]), _text(field[26])
    facts.partition = _text(field[8]) and re.split(r"[:\]]", field[8].lstrip("["))[0]
    facts.qos = _text(field[24].rpartition(":")[2])
    facts.time_limit_seconds = UNLIMITED if int(field[6]) >= _FOREVER else int(field[6]) or None
    tasks = _number(field[22]) or _number(field[3])
    cores, memory, hosts = back.groups()
    facts.cpus = bounded(tasks * (_number(cores) or 1)) or None
    if cores == "-1":
        facts.cpus, report.notices = None, (_WHOLE_NODES,)
    facts.memory_bytes = bounded(tasks * _bytes(memory)) or None
    if _text(hosts) or not started_at:
        facts.nodes = tuple(dict.fromkeys(hosts.split(":"))) if started_at else ()
    else:
        report.rank = Rank.LOG  # without hosts it is a simulator trace, which real history overrides
    yield report


def _text(word: str) -> str | None:
    return None if word in _NOTHING else word


def _number(word: str) -> int:
    """Returns 0 if no number is given."""
    if word in _NOTHING or word == "-1":
        return 0
    if not word.isdecimal():
        raise ValueError(f"cannot read the number {word[:40]!r}")
    return int(word)


def _bytes(word: str) -> int:
    size = _SIZE.fullmatch(word)
    return int(size[1]) << {"G": 30, "T": 40}.get(size[2], 20) if size else _number(word)


_SIGNATURE = re.compile(
    rb"^[ \t]*(?:%s[^\n]{0,200}[<>=]=?[ \t]|# JobID +NRQ |VERSION 230\s*\Z)" % _FRONT.encode(), re.M
)
FORMAT = Format("maui-stats", "maui", _SIGNATURE, parse, Framing.LOG)
