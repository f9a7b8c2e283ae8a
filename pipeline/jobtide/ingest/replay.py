"""`jobtide replay`: builds a new lake from another lake's raw archive."""

from collections.abc import Iterable
from math import inf

from jobtide.core.batches import next_batch
from jobtide.core.cluster import Ports
from jobtide.core.privacy import pseudonymise
from jobtide.core.processor import Processor
from jobtide.lake.forgotten import FORGOTTEN
from jobtide.lake.layout import Lake
from jobtide.lake.writer import STATE_AT, LakeWriter
from jobtide.model.rows import Row
from jobtide.runtime.pipeline import STATE
from jobtide.service.upkeep import run_upkeep
from jobtide_connectors.wire import Message

ALWAYS = (-inf, inf)


class Replica:
    """Stores what raw messages give. Unlike a pipeline, it skips no input, and takes no GPU samples."""

    def __init__(self, writer: LakeWriter, key: bytes | None, span: tuple[float, float] = ALWAYS) -> None:
        self.writer, self._key, self._span, self._rows = writer, key, span, list[Row]()
        take_row = self._rows.append if span == ALWAYS else lambda row: None
        self.processor = Processor(ports=Ports(take_row=take_row, shelf=writer.shelf))
        self.processor.forget(writer.forgotten)

    def feed(self, message: Message) -> int:
        """Returns the number of new events."""
        found, (since, until) = self.processor.stream(message), self._span
        landed, is_rejected = 0, False
        while events := next_batch(found, self._key):
            landed += len(
                self.writer.add_events(each for each in events if since <= each["occurred_at"] / 1000 < until)
            )
            is_rejected |= any(event["type"] == "source.rejected" for event in events)
            self._land_rows()
        self._land_rows()
        if self._span == ALWAYS:
            self.writer.note_input(message, rejected=is_rejected)
        return landed

    def _land_rows(self) -> None:
        self.writer.add_rows(pseudonymise(self._rows, self._key))
        self._rows.clear()


def replay(messages: Iterable[Message], target: Lake, span: tuple[float, float], key: bytes | None) -> int:
    """Returns the number of events.

    The complete archive is processed for any period, because an event depends on what was known before it.
    Only a full replay copies the archive and saves the state, so that a pipeline can continue from the new lake.
    """
    with LakeWriter(target) as writer:
        replica, total = Replica(writer, key, span), 0
        for message in messages:
            total += (landed := replica.feed(message))
            if span == ALWAYS:
                writer.add_raw(message)
                writer.intake.count(message, landed)
        state: dict[str, bytes | int] = {STATE: replica.processor.save(), STATE_AT: 1} if span == ALWAYS else {}
        writer.commit(**state, **{FORGOTTEN: len(writer.forgotten) or None})
        if writer.restore_tables():  # the attempts of a period are those that its events show
            writer.commit()
        run_upkeep(target, None, None)
    return total
