"""Lets a saved log go on where its rotated copy ends, whichever of the two is read first.

Identical lines are told apart by their numbers. If a rotation falls between them, each file would number its own from
0. So the file that is read first keeps a count of the lines at its edges, and the other numbers its own after those.
"""

from collections.abc import Iterator, Sequence

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from jobtide.logs import repeats
from jobtide.logs.columns import where
from jobtide.logs.times import SECOND

WIDTH = 5 * SECOND  # of an edge: the hosts in one file do not quite agree about the time
NUMBERED = 3  # digits; more are a date
Counts = dict[int, int]  # by a line's hash


class Edges(msgspec.Struct, array_like=True):
    """Of one file. Lines that were numbered after another file's are left out, so reading again changes no number."""

    began: int
    reached: int
    digits: int  # in the suffix that a rotation may have added to its name
    first: int = 0  # the hash of that line
    last: int = 0
    head: Counts = {}
    tail: Counts = {}


class Seams:
    def __init__(self, began: int, copies: Sequence[Edges], digits: int) -> None:
        self._own, self._shifted = Edges(began, began, digits), set[int]()
        self._before = [each for each in copies if each.began < began and abs(began - each.reached) <= WIDTH]
        self._after = [each for each in copies if each.began > began]

    def numbered(self, lines: pa.RecordBatch, numbers: pa.Array) -> pa.Array:
        """`numbers` count the identical lines of this file alone."""
        own, times = self._own, lines["logged_at"]
        own.reached, [own.last] = times[-1].as_py(), repeats.digests(lines.slice(len(lines) - 1))
        own.first = own.first or repeats.digests(lines.slice(0, 1))[0]
        after = [each for each in self._after if abs(each.began - own.reached) <= WIDTH]
        is_near = pc.less_equal(times, own.began + 2 * WIDTH)
        is_near = pc.or_(is_near, pc.greater_equal(times, own.reached - 2 * WIDTH)) if after else is_near

        def shifted(some: pa.Array) -> pa.Array:
            near = lines.filter(is_near)
            digests, stamps = repeats.digests(near), near["logged_at"].to_pylist()
            rows = list(zip(digests, stamps, some.to_pylist(), strict=True))
            own.head |= {digest: number + 1 for digest, at, number in rows if at <= own.began + 2 * WIDTH}
            taken = dict(self._of_neighbours(after, set(digests)))
            self._shifted.update(taken.keys() & digests)
            return pa.array([number + taken.get(digest, 0) for digest, _, number in rows], pa.int32())

        return where(is_near, numbers, shifted)

    def _of_neighbours(self, after: list[Edges], near: set[int]) -> Iterator[tuple[int, int]]:
        own = self._own
        for each in self._before:
            if not _overlap(
                each, own, each.last in own.head and (own.first in each.tail or own.began < each.reached - SECOND)
            ):
                yield from each.tail.items()
        for each in after:
            if not _overlap(own, each, each.first in near and own.last in each.head):
                yield from each.head.items()

    def edges(self, latest: dict[str, repeats.Latest]) -> Edges:
        """Call it at the end of the file."""
        own = self._own
        last = (pair for each in latest.values() for pair in each.counts.items())
        own.tail = {digest: count for digest, (at, count) in last if at >= own.reached - 2 * WIDTH}
        for digest in self._shifted:
            own.head.pop(digest, None)
            own.tail.pop(digest, None)
        return own


def _overlap(earlier: Edges, later: Edges, have_each_others_ends: bool) -> bool:
    """Exports may share their last second too, so the names count. Two that both have a date may be either."""
    if not (earlier.digits or later.digits):
        return True
    if later.began >= earlier.reached and min(earlier.digits, later.digits) <= NUMBERED:
        return False
    return have_each_others_ends and earlier.last != later.first
