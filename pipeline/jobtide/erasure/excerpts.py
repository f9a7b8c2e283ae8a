"""One record of a snapshot, with just enough of the text around it to be parsed."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from jobtide.core import snapshots
from jobtide.model.forgotten import Forgotten
from jobtide.model.observations import Failed, JobListing, Observation, Rejected
from jobtide.parsing import records
from jobtide.parsing.format import Format, Snapshot, unmarked
from jobtide.parsing.records import Span
from jobtide_connectors.capture import Capture


@dataclass
class Excerpt:
    capture: Capture
    fmt: Format | None
    span: Span
    window: Span  # the record and its two neighbours
    frame: Sequence[Span] = ()  # the text between records that is more than a separator, such as a header row
    is_record: bool = False  # otherwise it is a part of the frame

    @classmethod
    def whole(cls, capture: Capture) -> "Excerpt":
        return cls(capture, _format(capture), (0, len(capture.data)), (0, len(capture.data)))

    @property
    def record(self) -> bytes:
        return self.capture.data[slice(*self.span)]

    def observe(self, record: bytes) -> list[Observation]:
        """Parses the excerpt with this text in the record's place."""
        return list(snapshots.observe(_snapshot(self.capture.replace(data=record.join(self._around))), self.fmt))

    def meaning(self, record: bytes, forgotten: Forgotten) -> list[object]:
        """Returns all that a replay takes from the excerpt: its observations, its format, and where it ends."""
        found: list[object] = [_comparable(each, forgotten) for each in self.observe(record)]
        if fmt := self.fmt:
            so_far = self._around[0] + record
            found += [len(fmt.signature.findall(unmarked(so_far + self._around[1]))), fmt.is_complete(so_far)]
            found += [fmt.complete_size(so_far, self.capture.heading, False)]
        return found

    @cached_property
    def _around(self) -> tuple[bytes, bytes]:
        data, (start, end), (first, last) = self.capture.data, self.span, self.window
        before = b"".join(data[a:b] for a, b in self.frame if b <= first) + data[first:start]
        return before, data[end:last] + b"".join(data[a:b] for a, b in self.frame if a >= last)


def mentions(pattern: re.Pattern[bytes], capture: Capture) -> Iterator[Excerpt]:
    """Yields each record, and each stretch between records, in which the pattern occurs."""
    data, fmt, spans, done = capture.data, _format(capture), list[Span](), 0
    with suppress(ValueError):
        spans = records.spans(data, _snapshot(capture), fmt) if fmt else []
    edges = [0, *(edge for span in spans for edge in span), len(data)]
    frame = [(a, b) for a, b in zip(edges[::2], edges[1::2], strict=True) if data[a:b].strip(b", \t\r\n")]
    while found := pattern.search(data, done):
        index = bisect_right(edges, found.start()) - 1
        start, done = edges[index : index + 2]
        near = spans[max(index // 2 - 1, 0) : index // 2 + 2] or [(start, done)]
        window = min(near[0][0], start), max(near[-1][1], done)
        yield Excerpt(capture, fmt, (start, done), window, frame, is_record=index % 2 == 1)


def _format(capture: Capture) -> Format | None:
    with suppress(ValueError):
        return snapshots.format_of(capture)
    return None


def _snapshot(capture: Capture) -> Snapshot:
    with suppress(ValueError):
        return snapshots.snapshot_of(capture, {})
    return snapshots.snapshot_of(capture.replace(stamp=None, tz=None, local_tz="UTC"), {})


def _comparable(observation: Observation, forgotten: Forgotten) -> object:
    if isinstance(observation, JobListing):
        return sorted(observation.fingerprints), observation.whole
    return type(observation) if isinstance(observation, Rejected | Failed) else observation.without(forgotten)
