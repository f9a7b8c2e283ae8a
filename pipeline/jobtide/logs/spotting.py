"""Finds the lines that the catalogue knows, and gathers them into bursts."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh32_intdigest

from jobtide.logs.catalogue import Catalogue, Shape
from jobtide.logs.columns import fits, keys_of, rows_where, where
from jobtide.logs.people import without_people
from jobtide.logs.repeats import MAX_NODES, SAME_LINE
from jobtide.model.faults import (
    ADRIFT,
    ADRIFT_WITHIN,
    NO_JOB,
    VICTIMS,
    Burst,
    GpuCard,
    Lead,
    cards,
    gravity,
    pci_address,
)

FOLLOWS_WITHIN = 30_000  # milliseconds
_GRAVEST = ("hardware", "system")
BOOTING = 600  # seconds in which a node's links come and go
TEXT = 500  # characters of a line that its fault keeps
REBOOT = "reboot"
_REPEATED = r"^message repeated \d+ times: \[ ?(?:\[ *\d+\.\d+\] ?)?((?s:.*))\]$"
_NOT_A_JOB = re.compile(
    r"/(?:init\.scope|(?:user|machine)\.slice/|system\.slice/(?!.*(?:condor|slurm|pbs|sge|lsf))|docker/|lxc|kubepods)"
)


class Subject(msgspec.Struct, array_like=True):
    """What a line is about."""

    at: int  # milliseconds
    name: str
    pci_address: str | None
    job: str | None
    owner: int | None = None  # a byte of a hash of the uid, which is too little to name anyone


Match = tuple[int, dict[str, str]]  # the place of a shape in the catalogue, and the groups of its pattern


class Spotter:
    def __init__(self, catalogue: Catalogue, subjects: dict[str, Subject]) -> None:
        """`subjects` has the last one of each node and group, and is updated."""
        self._catalogue, self._subjects = catalogue, subjects
        self._by_program = defaultdict[tuple[str, ...], list[int]](list)
        for place, shape in enumerate(catalogue.shapes):
            self._by_program[shape.programs].append(place)

    def candidates(self, lines: pa.RecordBatch) -> pa.Array:
        """Returns for each line whether some shape fits it."""
        found, messages = pa.repeat(False, len(lines)), _unrepeated(lines["message"])
        for programs, places in self._by_program.items():
            any_shape = "|".join(f"(?:{self._catalogue.shapes[place].pattern})" for place in places)
            if not programs:
                found = pc.or_(found, pc.or_(fits(messages, any_shape), fits(_tagged(lines, messages), any_shape)))
            elif (own := pc.is_in(lines["program"], pa.array(programs))).true_count:
                found = pc.or_(found, pc.replace_with_mask(own, own, fits(rows_where(messages, own), any_shape)))
        return found

    def findings(self, lines: pa.RecordBatch, began_at: int) -> Iterator[Burst | GpuCard]:
        """Takes candidates, with their times and their numbers among identical lines, and their log's first time."""
        bursts: dict[tuple[str, str, bool], Burst] = {}
        digests = keys_of(lines, (*SAME_LINE, "repeat")).cast(pa.binary()).to_pylist()
        columns = (lines[name].to_pylist() for name in ("node", "logged_at", "uptime_seconds", "message"))
        matches, own = self._matches(lines, 0), self._catalogue.own
        built_in = self._matches(lines, own) if own else matches
        for (place, groups), usual, digest, node, micros, uptime, text in zip(
            matches, built_in, digests, *columns, strict=True
        ):
            # A site's shapes move no other's rank, and one that overrules another renames the same incident.
            shape, at = self._catalogue.shapes[place], micros // 1000
            is_overruled = place < own and usual and self._catalogue.shapes[usual[0]].role == "fault"
            grouped_as = (self._catalogue.shapes[usual[0]], usual[1]) if is_overruled else (shape, groups)
            rank = _rank(shape, (usual[0] if is_overruled else place) - own)
            if shape.role == "card":
                yield from cards(node, at / 1000, groups["pci"], groups["uuid"])
            if shape.role in ("card", "noise") or (shape.is_usual_at_boot and self._is_booting(node, at, uptime)):
                continue
            subject = self._subject(*grouped_as, node, at, is_early=at <= began_at + ADRIFT_WITHIN)
            if shape.role == "context":
                continue
            mark, key = at // 1000 << 32 | xxh32_intdigest(digest), (node, subject.name, shape.role == "echo")
            burst, pause = bursts.get(key), grouped_as[0].pause * 1000
            grave = gravity(shape.cause, shape.is_corrected)
            victims = [groups["subject"]] if shape.follows and groups.get("subject") else []
            if burst and burst.began_at - pause <= at <= burst.last_at + pause:
                burst.began_at, burst.last_at = min(burst.began_at, at), max(burst.last_at, at)
                burst.marks.append(mark)
                burst.victims = (burst.victims + victims)[-VICTIMS:]
                burst.extend(grave, at, at)
                if (rank, at) <= (burst.lead.rank, burst.lead.at):
                    burst.lead = min(burst.lead, _lead(shape, rank, groups, at, text))
                continue
            if burst:
                yield burst
            lead = _lead(shape, rank, groups, at, text)
            bursts[key] = Burst(
                node, subject.name, pause, at, at, lead, [mark], subject.pci_address, subject.job, key[2]
            )
            bursts[key].extend(grave, at, at)
            bursts[key].victims = victims
        yield from bursts.values()

    def reboot(self, node: str, at: int, boot_id: str) -> Burst:
        """For a journal whose lines have got another boot id."""
        ranked = enumerate(self._catalogue.shapes[self._catalogue.own :])
        rank, shape = next(each for each in ranked if each[1].kind == REBOOT)
        lead = _lead(shape, _rank(shape, rank + 1), {}, at, f"boot {boot_id}")
        mark = at // 1000 << 32 | xxh32_intdigest(boot_id.encode())
        return Burst(node, self._subject(shape, {}, node, at).name, shape.pause * 1000, at, at, lead, [mark])

    def _matches(self, lines: pa.RecordBatch, first: int) -> list[Match]:
        """Tries the shapes from this place on. A line that fits none of them has None."""
        found: list[Any] = [None] * len(lines)
        messages = _unrepeated(lines["message"])
        left = pa.record_batch({"place": pa.arange(0, len(lines)), "program": lines["program"], "message": messages})
        for rank, shape in enumerate(self._catalogue.shapes[first:], first):
            for is_tagged in () if not len(left) else (False,) if shape.programs else (False, True):
                texts = _tagged(left, left["message"]) if is_tagged else left["message"]
                chosen = fits(texts, shape.pattern)
                chosen = (
                    pc.and_(chosen, pc.is_in(left["program"], pa.array(shape.programs))) if shape.programs else chosen
                )
                if chosen.true_count:
                    groups = pc.extract_regex(texts.filter(chosen), f"{shape.pattern}(?P<end>)").to_pylist()
                    for place, own in zip(left["place"].filter(chosen).to_pylist(), groups, strict=True):
                        found[place] = rank, own
                    left = left.filter(pc.invert(chosen))
        return found

    def _subject(self, shape: Shape, groups: dict[str, str], node: str, at: int, *, is_early: bool = False) -> Subject:
        group = shape.group or shape.kind
        last = self._subjects.pop(key := f"{node}/{group}", None)
        address = pci_address(groups.get("pci"))
        owner = xxh32_intdigest(groups["uid"].encode()) % 256 if groups.get("uid") else None
        is_others = last and len({owner, last.owner} - {None}) > 1  # the kernel leaves out some lines of context
        if shape.follows and not (address or is_others) and last and abs(at - last.at) <= FOLLOWS_WITHIN:
            subject = Subject(at, last.name, last.pci_address, last.job, last.owner)
        elif shape.follows and is_early and not (address or is_others):
            subject = Subject(at, f"{group}/{ADRIFT}", None, None, owner)
        else:
            job = groups.get("job") or self._job_in(groups.get("cgroup"))
            # The state holds no text that a user chose, such as the name of a process.
            named = groups.get("code") if shape.by_code else groups.get("subject") or groups.get("cgroup")
            own = xxh32_intdigest((named or "").encode())
            subject = Subject(at, f"{group}/{address or job or own}", address, job, owner)
        self._subjects[key] = subject
        if len(self._subjects) > MAX_NODES:
            del self._subjects[next(iter(self._subjects))]
        return subject

    def _job_in(self, cgroup: str | None) -> str | None:
        if not cgroup:
            return None
        cgroup = re.sub(r"\\x([0-9a-f]{2})", lambda code: chr(int(code[1], 16)), cgroup)  # as systemd escapes it
        for pattern in self._catalogue.cgroups:
            if (found := pattern.match(cgroup)) and found.lastindex:
                return found[found.lastindex]
        return NO_JOB if _NOT_A_JOB.match(cgroup) else None

    def _is_booting(self, node: str, at: int, uptime: float | None) -> bool:
        last = self._subjects.get(f"{node}/{REBOOT}")
        return (uptime is not None and uptime < BOOTING) or bool(last and 0 <= at - last.at < BOOTING * 1000)


def _rank(shape: Shape, place: int) -> int:
    """The cause comes before the place, so that a line which a site plays down hides no graver one."""
    grave = gravity(shape.cause, shape.is_corrected)
    return 10_000 * (_GRAVEST.index(grave) if grave in _GRAVEST else len(_GRAVEST)) + place


def _lead(shape: Shape, rank: int, groups: dict[str, str], at: int, text: str) -> Lead:
    code = (groups.get("code") or shape.code)[:100]
    description = shape.description.replace("{code}", code)
    meaning = shape.kind, code, shape.cause, description, shape.advice, shape.is_corrected
    return Lead(rank, at, _shown(text[: 2 * TEXT]), *meaning)


@lru_cache(256)  # a burst repeats its lines
def _shown(text: str) -> str:
    return without_people(text)[:TEXT]


def _unrepeated(messages: pa.Array) -> pa.Array:
    is_repeated = pc.starts_with(messages, "message repeated ")
    return where(is_repeated, messages, lambda some: pc.replace_substring_regex(some, _REPEATED, r"\1"))


def _tagged(lines: pa.RecordBatch, messages: pa.Array) -> pa.Array:
    """A site may have copied its pattern from a file, where the program comes first."""
    return pc.binary_join_element_wise(lines["program"], messages, ": ")
