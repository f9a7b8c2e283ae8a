"""`jobtide replay`: builds a new lake from another lake's raw archive."""

from collections.abc import Iterable

from jobtide.core.batches import next_batch
from jobtide.core.cluster import Ports
from jobtide.core.privacy import pseudonymise
from jobtide.core.processor import Processor
from jobtide.lake.forgotten import FORGOTTEN
from jobtide.lake.layout import Lake
from jobtide.lake.writer import STATE_AT, LakeWriter
from jobtide.model.events import Event
from jobtide.model.rows import Row
from jobtide.runtime.pipeline import STATE
from jobtide.service.upkeep import run_upkeep
from jobtide_connectors.wire import Message


def replay(messages: Iterable[Message], target: Lake, span: tuple[float, float], key: bytes | None) -> int:
    """Returns the number of events.

    The complete archive is processed for any period, because an event depends on what was known before it.
    Only a full replay copies the archive and saves the state, so that a pipeline can continue from the new lake.
    """
    is_full, landed = span == (float("-inf"), float("inf")), 0
    rows: list[Row] = []

    def wanted(event: Event) -> bool:
        return bool(span[0] <= event["occurred_at"] / 1000 < span[1])

    def land_rows() -> None:
        writer.add_rows(pseudonymise(rows, key))
        rows.clear()

    with LakeWriter(target) as writer:
        processor = Processor(ports=Ports(take_row=rows.append if is_full else lambda row: None, shelf=writer.shelf))
        processor.forget(writer.forgotten)
        for message in messages:
            found, rejected = processor.stream(message), False
            while events := next_batch(found, key):
                landed += len(writer.add_events(filter(wanted, events)))
                rejected |= any(event["type"] == "source.rejected" for event in events)
                land_rows()
            land_rows()
            if is_full:
                writer.add_raw(message)
                writer.note_input(message, rejected=rejected)
        state: dict[str, bytes | int] = {STATE: processor.save(), STATE_AT: 1} if is_full else {}
        writer.commit(**state, **{FORGOTTEN: len(writer.forgotten) or None})
        if writer.restore_tables():  # the attempts of a period are those that its events show
            writer.commit()
        run_upkeep(target, None, None)
    return landed
