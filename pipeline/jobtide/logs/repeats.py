"""Numbers identical lines, so that two of them stay two, and one that is read twice stays one."""

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from jobtide.logs.columns import earlier_twins, keys_of, where
from jobtide.logs.times import SECOND

SAME_LINE = ("node", "logged_at", "program", "pid", "uptime_seconds", "message")
DISORDER = 60 * SECOND  # a log that goes back further has begun again
MAX_NODES = 50_000


class Latest(msgspec.Struct, array_like=True):
    """A node's lines from the last two seconds that its log has reached. Their twins may be in the next batch."""

    at: int
    counts: dict[int, tuple[int, int]]  # by the line's hash: its time, and how often it has come


def digests(lines: pa.RecordBatch) -> list[int]:
    return list(map(xxh3_64_intdigest, keys_of(lines, SAME_LINE).cast(pa.binary()).to_pylist()))


def numbered(lines: pa.RecordBatch, latest: dict[str, Latest]) -> pa.Array:
    """Returns for each line how often its log has had it before, and updates `latest`."""
    numbers, times = earlier_twins(lines, SAME_LINE), lines["logged_at"]
    spans = pa.table(lines.select(["node", "logged_at"])).group_by("node", use_threads=False)
    nodes, firsts, lasts = (
        each.to_pylist() for each in spans.aggregate([("logged_at", "min"), ("logged_at", "max")]).columns
    )
    before = [latest.pop(node, None) for node in nodes]
    before = [each if each and first > each.at - DISORDER else None for each, first in zip(before, firsts, strict=True)]
    reached = [max(last, each.at if each else 0) for each, last in zip(before, lasts, strict=True)]
    places = pc.index_in(lines["node"], pa.array(nodes, pa.string()))
    may_repeat = pc.less_equal(times, pa.array([each and each.at for each in before], pa.int64()).take(places))
    # A time with a fraction comes twice only in one instant, so the lines before the last need not be kept.
    margin = pc.if_else(pc.equal(pc.multiply(pc.divide(times, SECOND), SECOND), times), SECOND, 0)
    is_recent = pc.greater_equal(pc.add(times, margin), pa.array(reached, pa.int64()).take(places))
    chosen, counts = pc.or_(may_repeat.fill_null(False), is_recent), [each.counts if each else {} for each in before]

    def continued(_: pa.Array) -> pa.Array:
        some, found = lines.filter(chosen), []
        for digest, place, at in zip(
            digests(some), places.filter(chosen).to_pylist(), some["logged_at"].to_pylist(), strict=True
        ):
            own = counts[place]
            found.append(own[digest][1] if digest in own else 0)
            own[digest] = at, found[-1] + 1
        return pa.array(found, pa.int32())

    numbers = where(chosen, numbers, continued)
    for node, at, own in zip(nodes, reached, counts, strict=True):
        latest[node] = Latest(at, {digest: each for digest, each in own.items() if each[0] >= at - SECOND})
    while len(latest) > MAX_NODES:
        del latest[next(iter(latest))]
    return numbers
