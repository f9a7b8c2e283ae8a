"""Holds back a source's first jobs until they have been compared with the lake, whenever they arrive.

Positions are held with their captures, so a source that is stopped meanwhile reads the same input again.
"""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from jobtide.config.settings import Config, Source
from jobtide.core import snapshots
from jobtide.core.masking import mask
from jobtide.lake.imports import Intake
from jobtide.lake.layout import Lake
from jobtide.model.observations import JobReport, NodeReport
from jobtide.parsing.format import Framing
from jobtide.parsing.framing import Framer
from jobtide.schedulers.folders import BY_NAME
from jobtide.schedulers.registry import FORMATS
from jobtide_connectors.capture import MIB, Capture
from jobtide_connectors.connector import Connector, made_now
from jobtide_connectors.errors import JobtideError
from jobtide_connectors.files import READ_ERRORS, decompressed
from jobtide_connectors.spool import Positions, Spool
from jobtide_connectors.tail import Tail

# Takes a source, its snapshots with jobs, and the files that it follows. Raises JobtideError to refuse it, and
# returns whether it has seen enough.
Compare = Callable[[Source, list[Capture], list[Path]], bool]
RETRY = 30  # seconds, at least, until a refused source is compared again
# Among the source's positions: the cluster and zone that were last accepted, or _NEW; and a mark while it is refused.
_VERDICT, _REFUSED = "verdict", "refused"
_NEW = b"new"
log = logging.getLogger("jobtide")


class Gates:
    """The gates of one pipeline."""

    def __init__(self, config: Config, compare: Compare) -> None:
        self.lake, self.compare = Lake(config.lake), compare
        self.refusals: dict[str, str] = {}  # by source


class Gate:
    """A connector's outlet. While it holds something it is full, so the connector reads no further."""

    def __init__(self, gates: Gates, source: Source, template: Capture, spool: Spool) -> None:
        self._gates, self._source, self._template, self._spool = gates, source, template, spool
        self._zone = template.tz or template.local_tz
        self._accepted = f"{source.cluster} {self._zone}".encode()
        self._framers = defaultdict[str, Framer](Framer)
        self._held: list[tuple[Sequence[Capture], Positions | None]] = []
        self._first_jobs: list[Capture] = []
        self._at_start = spool.positions(source.name)
        self._verdict = self._at_start.get(_VERDICT, b"")
        if not self._verdict:
            self._note(self._accepted if source.prometheus or self._is_known() else _NEW)

    def positions(self, source: str) -> dict[str, bytes]:
        return self._spool.positions(source)

    def is_full(self) -> bool:
        return bool(self._held) or self._spool.is_full()

    def put(self, captures: Sequence[Capture], source: str = "", positions: Positions | None = None) -> None:
        with_jobs = []
        if self._verdict != self._accepted:
            own = (each for each in captures if each.cluster == self._source.cluster)  # a topic may carry others
            with_jobs = [found for each in own for found in self._framed(each) if _has_jobs(found)]
            self._first_jobs += with_jobs
        if with_jobs or self._held:
            self._held.append((list(captures), positions))
        else:
            self._spool.put(captures, source, positions)

    async def step(self, connector: Connector, *, last: bool) -> float:
        """Does the connector's step, unless the source is refused."""
        if self._is_other_part_refused() and not self._held:
            return RETRY
        delay = 0 if self._held else await connector.step(last=last)
        if not self._held:
            return delay
        began, files = time.monotonic(), connector.files() if isinstance(connector, Tail) else []
        try:
            is_accepted = await asyncio.to_thread(self._gates.compare, self._source, self._first_jobs, files)
        except (JobtideError, OSError) as error:
            self._refuse(str(error))
            return max(RETRY, 10 * (time.monotonic() - began))
        self._gates.refusals.pop(self._source.name, None)
        if self._is_other_part_refused():
            return RETRY
        await asyncio.to_thread(self._release, is_accepted)
        return delay

    def _is_other_part_refused(self) -> bool:
        """The parts of a preset tell of the same jobs, so another would store what one is refused."""
        name, others = self._source.name.partition(".")[0], self._gates.refusals.keys() - {self._source.name}
        return bool(self._source.preset) and any(other.startswith(f"{name}.") for other in others)

    def _refuse(self, reason: str) -> None:
        if self._gates.refusals.get(self._source.name) != reason:
            self._gates.refusals[self._source.name] = reason
            log.error("source %s is not stored: %s", self._source.name, reason)
            self._spool.put([made_now(self._template, "failed", timed=True, note=reason)])
        self._spool.put([], self._source.name, {**self._rewound(), _VERDICT: self._verdict, _REFUSED: b"yes"})

    def _rewound(self) -> Positions:
        """What has passed may be a table's header or half a record, which the next start needs too."""
        is_new = self._verdict == _NEW
        if not (self._source.tail or (self._source.topic and is_new)):  # the core knows a repeat only by its offset
            return {}
        return {name: None if is_new else self._at_start.get(name) for name in self.positions(self._source.name)}

    def _release(self, is_accepted: bool) -> None:
        for captures, positions in self._held:
            self._spool.put(captures, self._source.name, positions)
        if _REFUSED in self.positions(self._source.name):
            # What was held is older than the failure, and so does not end it. An empty snapshot does.
            empty = made_now(self._template, "snapshot", timed=True, resumed=True)
            self._spool.put([empty.replace(format=None, columns=None, scope="partial")])
        self._note(self._accepted if is_accepted else self._verdict)
        self._held = []
        if is_accepted:
            self._first_jobs = []
            self._framers.clear()

    def _note(self, verdict: bytes) -> None:
        self._verdict = verdict
        self._spool.put([], self._source.name, {_VERDICT: verdict, _REFUSED: None})

    def _is_known(self) -> bool:
        """For a spool that is new to its lake, or from an earlier release."""
        lake, source = self._gates.lake, self._source
        zone = Intake.load(lake).live_zones.get(source.cluster, {}).get(source.name)
        return zone is not None and zone.name == self._zone and has_given_jobs(lake, source)

    def _framed(self, capture: Capture) -> Iterator[Capture]:
        if capture.kind not in ("bytes", "idle", "end"):
            yield capture
            return
        if self._source.tail and capture.origin and capture.offset != 0 and capture.stream not in self._framers:
            # An earlier run has read the start of the file, without which the rest may mean nothing.
            start = capture.replace(
                kind="bytes", offset=None, data=_start_of(Path(capture.origin), capture.offset or MIB)
            )
            yield from self._framers[capture.stream].feed(mask(start).capture, FORMATS)
        if capture.kind == "bytes" or capture.stream in self._framers:
            yield from self._framers[capture.stream].feed(capture, FORMATS)
        if capture.kind == "end":
            self._framers.pop(capture.stream, None)


def has_given_jobs(lake: Lake, source: Source) -> bool:
    from jobtide.lake.reader import Reader
    from jobtide.lake.sql import quoted

    own = f"cluster = {quoted(source.cluster)} AND source = {quoted(source.name)}"
    with suppress(JobtideError):  # it is then compared like a new one
        return bool(Reader(lake).fetch(f"SELECT 1 FROM job_events WHERE {own} LIMIT 1"))
    return False


def _start_of(path: Path, size: int) -> bytes:
    with suppress(*READ_ERRORS), path.open("rb") as file:
        data = decompressed(file, path).read(min(size, MIB))
        return data if size <= MIB else data[: data.rfind(b"\n") + 1]
    return b""


def _has_jobs(capture: Capture) -> bool:
    """A source of something else is asked this for ever, so as little as possible is parsed."""
    with suppress(ValueError):
        fmt = snapshots.format_of(capture) if capture.kind == "snapshot" else None
        if not (fmt and fmt.scheduler in BY_NAME and BY_NAME[fmt.scheduler].subject == "jobs"):
            return False
        for seen in snapshots.observe(snapshots.snapshot_of(capture, {}), fmt):
            if isinstance(seen, JobReport):
                return True
            if isinstance(seen, NodeReport) and fmt.framing is not Framing.LOG:
                break
    return False
