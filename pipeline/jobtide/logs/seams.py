"""Lets a saved log go on where its rotated copy ends, whichever of the two is read first.

Identical lines are told apart by their numbers. If a rotation falls between them, each file would number its own from
0. So the file that is read first keeps a count of the lines at its edges, and the other numbers its own after those.
"""

from collections.abc import Sequence

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from jobtide.logs import repeats
from jobtide.logs.columns import where
from jobtide.logs.times import SECOND

WIDTH = 5 * SECOND  # of an edge: the hosts in one file do not quite agree about the time
Counts = dict[int, int]  # by a line's hash


class Edges(msgspec.Struct, array_like=True):
    """Of one file. Lines that were numbered after another file's are left out, so reading again changes no number."""

    began: int
    reached: int
    is_rotated: bool  # by its name
    head: Counts = {}
    tail: Counts = {}


class Seams:
    def __init__(self, began: int, copies: Sequence[Edges], *, is_rotated: bool) -> None:
        """Two files without a rotation's suffix are exports, and may both have the second at which they meet."""
        copies = [each for each in copies if is_rotated or each.is_rotated]
        self._own, self._shifted = Edges(began, began, is_rotated), set[int]()
        earlier = (each for each in copies if each.began < began >= each.reached)
        self.before = max(earlier, key=lambda each: each.reached, default=None)
        self._after = min((each for each in copies if each.began > began), key=lambda each: each.began, default=None)

    def numbered(self, lines: pa.RecordBatch, numbers: pa.Array) -> pa.Array:
        """`numbers` count the identical lines of this file alone."""
        own, times, after = self._own, lines["logged_at"], self._after
        own.reached = times[-1].as_py()
        taken, is_near = self.before.tail if self.before else {}, pc.less_equal(times, own.began + WIDTH)
        if after and after.began - WIDTH <= own.reached <= after.began:
            taken, is_near = taken | after.head, pc.or_(is_near, pc.greater_equal(times, after.began - WIDTH))

        def shifted(some: pa.Array) -> pa.Array:
            near = lines.filter(is_near)
            rows = list(zip(repeats.digests(near), near["logged_at"].to_pylist(), some.to_pylist(), strict=True))
            self._shifted.update(digest for digest, _, _ in rows if digest in taken)
            own.head |= {digest: number + 1 for digest, at, number in rows if at <= own.began + WIDTH}
            return pa.array([number + taken.get(digest, 0) for digest, _, number in rows], pa.int32())

        return where(is_near, numbers, shifted)

    def edges(self, latest: dict[str, repeats.Latest]) -> Edges:
        """Call it at the end of the file."""
        own = self._own
        last = (pair for each in latest.values() for pair in each.counts.items())
        own.tail = {digest: count for digest, (at, count) in last if at >= own.reached - WIDTH}
        for digest in self._shifted:
            own.head.pop(digest, None)
            own.tail.pop(digest, None)
        return own
