"""`jobtide replay`: builds a new lake from another lake's raw archive."""

from collections.abc import Iterable

from jobtide.core.batches import next_batch
from jobtide.core.processor import Processor
from jobtide.lake.forgotten import FORGOTTEN
from jobtide.lake.layout import Lake
from jobtide.lake.writer import STATE_AT, LakeWriter
from jobtide.model.events import Event
from jobtide.runtime.pipeline import STATE
from jobtide.service.upkeep import run_upkeep
from jobtide_connectors.wire import Message


def replay(messages: Iterable[Message], target: Lake, span: tuple[float, float], key: bytes | None) -> int:
    """Returns the number of events.

    The complete archive is processed for any period, because an event depends on what was known before it.
    Only a full replay copies the archive and saves the state, so that a pipeline can continue from the new lake.
    """
    is_full, landed = span == (float("-inf"), float("inf")), 0
    processor = Processor()

    def wanted(event: Event) -> bool:
        return bool(span[0] <= event["occurred_at"] / 1000 < span[1])

    with LakeWriter(target) as writer:
        processor.forget(writer.forgotten)
        for message in messages:
            found, rejected = processor.stream(message), False
            while events := next_batch(found, key):
                landed += len(writer.add_events(filter(wanted, events)))
                rejected |= any(event["type"] == "source.rejected" for event in events)
            if is_full:
                writer.add_raw(message)
                writer.note_input(message, rejected=rejected)
        state: dict[str, bytes | int] = {STATE: processor.save(), STATE_AT: 1} if is_full else {}
        writer.commit(**state, **{FORGOTTEN: len(writer.forgotten) or None})
        run_upkeep(target, None, None)
    return landed
