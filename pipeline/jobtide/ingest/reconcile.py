"""`jobtide reconcile`: queries accounting again for a period, and stores only what differs from the lake."""

import asyncio
import tempfile
import time
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import Any

import msgspec

from jobtide.config.settings import Config, Source
from jobtide.core.batches import next_batch
from jobtide.core.cluster import Cluster, Ports
from jobtide.core.masking import without_secrets
from jobtide.ingest.delivery import deliver
from jobtide.lake import forgotten
from jobtide.lake.layout import Lake
from jobtide.lake.reader import Reader
from jobtide.lake.sql import quoted
from jobtide.model.events import Event
from jobtide.model.observations import Usage
from jobtide.model.states import FINAL
from jobtide.runtime.connect import build_polls, template_for
from jobtide.service.counters import Counters
from jobtide.wording import stamp
from jobtide_connectors.capture import Capture
from jobtide_connectors.errors import JobtideError, UsageError
from jobtide_connectors.poll import Poll, Span
from jobtide_connectors.poller import answers_for
from jobtide_connectors.wire import Message, pack, unpack

Row = dict[str, Any]
COLUMNS = ["cluster", "display_id", "submitted_at", "column", "before", "after", "run_key"]
NAMED = 1000  # jobs in one raw message's headers
COMPARED = 20_000  # attempts looked up in the lake at a time
_USAGE = Usage.__struct_fields__
_FACTS = (
    *("state", "exit_code", "signal", "eligible_at", "started_at", "ended_at", "suspended_seconds", "ended_by"),
    *("user_name", "account", "partition", "qos", "wckey", "reservation", "time_limit_seconds", "task_count"),
    *("name", "nodes", "cpus", "memory_bytes", "gpus", "billing", "energy_joules", *_USAGE),
)


class Reconciliation:
    def __init__(self, config: Config, cluster: str | None) -> None:
        self._config, polls = config, build_polls(config, live=False)
        self._sources = [
            (source, polls[source.name])
            for source in config.sources
            if source.name in polls and polls[source.name].windowed and cluster in (None, source.cluster)
        ]
        if not self._sources:
            where = f"cluster {cluster}" if cluster else "the config"
            raise UsageError(f"{where} has no accounting source: use the Slurm preset, or a source with {{since}}")
        if config.kafka and not config.lake.joinpath("job_events").is_dir():
            raise JobtideError(f"{config.lake} has no jobs to compare with: run this where the sink's lake is")
        self.counters, self._forgotten = Counters(), forgotten.read(Lake(config.lake))
        self.compared: set[int] = set()  # hashes of run keys
        self.changes: dict[tuple[str, str], Row] = {}  # by run key and column

    def run(self, span: Span) -> str | None:
        """Returns a name for the receiver of the corrections, or None if they were processed here."""
        (lake := Lake(self._config.lake)).create()
        # Run all queries first, so that nothing is stored if the scheduler fails, and no lock is held during them.
        with tempfile.TemporaryFile(dir=lake.state) as spill:
            sizes = [spill.write(msgspec.msgpack.encode(pack(capture))) for capture in self._corrections(span)]
            spill.seek(0)
            captures = (unpack(msgspec.msgpack.decode(spill.read(size), type=Message)) for size in sizes)
            return deliver(captures, self._config, Counters(), has_config=True) if sizes else None

    def _corrections(self, span: Span) -> Iterator[Capture]:
        for source, poll in self._sources:
            waiting: list[tuple[Message, dict[str, Event]]] = []
            for capture in _answers(source, poll, span):
                if attempts := self._attempts(capture, span):
                    waiting.append((pack(capture), attempts))
                if sum(len(attempts) for _, attempts in waiting) >= COMPARED:
                    yield from self._compare(waiting)
                    waiting = []
            yield from self._compare(waiting)

    def _attempts(self, capture: Capture, span: Span) -> dict[str, Event]:
        """Returns the last event of each attempt that ended in the period, based on accounting alone."""
        found = Cluster([], self._forgotten, Ports(self.counters.notice)).feed(capture)
        attempts: dict[str, Event] = {}
        while events := next_batch(found, self._config.pseudonym_key):
            self.counters.count(events)
            if failure := next((event for event in events if event["type"] == "source.failed"), None):
                raise JobtideError(failure["summary"])
            attempts |= {event["run_key"]: event for event in events if event["type"].startswith("job.")}
        return {
            key: event
            for key, event in attempts.items()
            if event["to_state"] in FINAL and span.since <= (event["ended_at"] or 0) / 1000 <= span.until
        }

    def _compare(self, answers: list[tuple[Message, dict[str, Event]]]) -> Iterator[Capture]:
        events = [event for _, attempts in answers for event in attempts.values()]
        reader = Reader(Lake(self._config.lake))
        keys = ", ".join(quoted(event["run_key"]) for event in events)
        landed = {row["run_key"]: row for row in reader.fetch(f"FROM jobs WHERE run_key IN ({keys})")} if events else {}
        self.compared |= {hash(event["run_key"]) for event in events}
        for message, attempts in answers:
            differing = (event["job_id"] for key, event in attempts.items() if self._differs(event, landed.get(key)))
            while some := list(islice(differing, NAMED)):
                # The same reply may be needed again, after another source has changed the job.
                yield unpack(message).replace(only_jobs=" ".join(some), digest=uuid.uuid4().hex)

    def _differs(self, event: Event, row: Row | None) -> bool:
        """Records the columns that differ. An attempt that the lake lacks counts as one change, of its state."""
        after = {name: _as_in_the_lake(name, event["to_state" if name == "state" else name]) for name in _FACTS}
        after["inferred"] = False
        names = [name for name, value in after.items() if _is_correction(name, row[name], value)] if row else ["state"]
        about = {name: _as_in_the_lake(name, event[name]) for name in COLUMNS if name in event}
        for name in names:
            change = {"column": name, "before": _text(row[name]) if row else None, "after": _text(after[name])}
            self.changes[event["run_key"], name] = about | change
        return bool(names)


def _answers(source: Source, poll: Poll, span: Span) -> Iterator[Capture]:
    """Yields accounting's replies. They are undated, because they do not show when the source was last polled."""
    answers = answers_for(poll, span)

    async def take() -> bytes | None:
        return await anext(answers, None)

    with asyncio.Runner() as loop:
        while (data := loop.run(take())) is not None:
            reply = template_for(source).replace(kind="snapshot", captured_at=(now := time.time()), read_at=now)
            yield without_secrets(reply.replace(data=data))


def _is_correction(name: str, before: Any, after: Any) -> bool:
    """An unknown value corrects nothing. Usage can only grow, and a poll may report GPUs that the TRES omit."""
    if after is None or after == before:
        return False
    if name == "name" or (name == "ended_by" and after.isdecimal()):
        return before is None
    return before is None or after > before if name in _USAGE or (name == "gpus" and not after) else True


def _as_in_the_lake(name: str, value: Any) -> Any:
    if value is not None and name.endswith("_at"):
        return datetime.fromtimestamp(value / 1000, UTC)
    return list(value) if isinstance(value, tuple) else value


def _text(value: Any) -> str | None:
    if isinstance(value, list):
        return ",".join(value)
    return stamp(value) if isinstance(value, datetime) else None if value is None else str(value)
