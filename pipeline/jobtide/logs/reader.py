"""Turns the next piece of a log into lines to store, and into a few small captures for the core."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from jobtide.logs import envelopes, formats, repeats, times
from jobtide.logs.catalogue import Catalogue
from jobtide.logs.columns import by_distinct, fits, rows_where, where, with_columns
from jobtide.logs.json_lines import SEVERITIES
from jobtide.logs.seams import Seams
from jobtide.logs.spotting import Spotter, Subject
from jobtide.logs.times import SECOND
from jobtide.model.faults import Burst
from jobtide.model.samples import short_host
from jobtide.parsing.format import Snapshot
from jobtide.telemetry.nodes import node_of
from jobtide_connectors.capture import Capture

LONGEST = 16_384  # characters of a message that are kept
LINES = pa.schema(
    {
        **dict.fromkeys(("cluster", "node"), pa.string()),
        "logged_at": pa.timestamp("us", "UTC"),
        "program": pa.string(),
        "pid": pa.int32(),
        **dict.fromkeys(("severity", "message"), pa.string()),
        "uptime_seconds": pa.float64(),
        "repeat": pa.int32(),
    }
)
KEPT, OTHER_PROGRAM, NO_ENVELOPE, REJECTED = OUTCOMES = ("kept", "other_program", "no_envelope", "rejected")
_NO_NODE = "no node: give it with --node, or with node in the source"
_NO_DATE = "no date: give `ingest` the time of the last one with --captured-at, or use `dmesg --time-format iso`"
_BAD_TIME = "a time that cannot be read: print the log with LC_ALL=C, or with ISO times"
BootTime = Callable[[pa.RecordBatch], int | None]  # in microseconds, if some of these lines have been dated before


class Memory(msgspec.Struct):
    """What the next piece of a log needs to know of those before it. It holds no text of theirs."""

    latest: dict[str, repeats.Latest] = {}
    subjects: dict[str, Subject] = {}
    boot_ids: dict[str, str] = {}
    began: int | None = None
    reached: int | None = None
    has_envelopes: bool = False


@dataclass
class Harvest:
    lines: pa.RecordBatch = field(default_factory=lambda: pa.RecordBatch.from_pylist([], LINES))
    findings: list[formats.Finding] = field(default_factory=list)
    captures: list[Capture] = field(default_factory=list)  # schedulers' own lines, and rejections
    counts: Counter[str] = field(default_factory=Counter)  # of lines, by outcome


class LogReader:
    def __init__(self, catalogue: Catalogue, memory: Memory, seams: Seams | None = None) -> None:
        self._catalogue, self.memory, self._spotter = catalogue, memory, Spotter(catalogue, memory.subjects)
        self.seams, self._undated = seams, list[pa.RecordBatch]()

    def read(self, capture: Capture, snapshot: Snapshot) -> Harvest:
        return self.take(*self.select(capture, snapshot), capture, snapshot)

    def select(self, capture: Capture, snapshot: Snapshot) -> tuple[pa.RecordBatch, Harvest]:
        """The first half of `read`. Another thread may do it for the next piece while `take` has this one."""
        harvest, texts = Harvest(), pc.split_pattern(pa.array([snapshot.text]), "\n").values
        lines = envelopes.opened(texts)
        lines = rows_where(lines, pc.is_valid(lines["program"]))
        self.memory.has_envelopes |= len(lines) > 0
        is_filled = pc.invert(pc.or_(pc.equal(texts, ""), pc.ascii_is_space(texts)))
        if not self.memory.has_envelopes:
            lines = envelopes.bare(texts).filter(pc.and_(is_filled, pc.invert(pc.starts_with(texts, "-- "))))
        harvest.counts[NO_ENVELOPE] = is_filled.true_count - len(lines)
        harvest.captures += self._relayed(lines, texts, capture)
        return self._placed(self._wanted(lines, harvest), capture, snapshot, harvest), harvest

    def take(self, lines: pa.RecordBatch, harvest: Harvest, capture: Capture, snapshot: Snapshot) -> Harvest:
        """An import's lines that have no date wait for `finish`, if the user has said when they were captured."""
        is_undated = pc.is_null(lines["stamp"])
        if capture.import_id and snapshot.at is not None:
            self._undated += [lines.filter(is_undated)] * bool(is_undated.true_count)
            lines = rows_where(lines, pc.invert(is_undated))
        lines = _without(lines, pc.is_null(lines["stamp"]), _NO_DATE, capture, harvest)
        at = times.microseconds(lines["stamp"], snapshot.clock, snapshot.as_of, self.memory.reached)
        lines = _without(with_columns(lines, logged_at=at), pc.is_null(at), _BAD_TIME, capture, harvest)
        return self._gather(lines, capture, harvest)

    @property
    def has_undated(self) -> bool:
        return bool(self._undated)

    def finish(self, capture: Capture, captured_at: float, boot_time: BootTime) -> Harvest:
        """Dates the lines that have waited. The last one counts as written when they were captured."""
        lines, self._undated = pa.concat_batches(self._undated), []
        uptime = pc.fill_null_backward(pc.fill_null_forward(lines["uptime_seconds"])).fill_null(0)
        uptime = pc.round(pc.multiply(uptime, SECOND)).cast(pa.int64())
        booted_at = boot_time(lines) or round(captured_at * SECOND) - uptime[-1].as_py()
        # A file may hold several boots, and the earlier ones end where the next begins.
        lengths = pc.if_else(pc.less(pc.add(uptime[1:], repeats.DISORDER), uptime[:-1]), uptime[:-1], 0)
        earlier = pc.cumulative_sum(pa.concat_arrays([lengths, pa.array([0])])[::-1])[::-1]
        at = pc.max_element_wise(pc.subtract(pc.add(uptime, booted_at), earlier), 0)
        return self._gather(with_columns(lines, logged_at=at), capture, Harvest())

    def _relayed(self, lines: pa.RecordBatch, texts: pa.Array, capture: Capture) -> Iterator[Capture]:
        """A controller's own file has the same envelope as a node's daemon's."""
        for relay in self._catalogue.relays:
            own = lines.filter(pc.is_in(lines["program"], pa.array([relay.program, envelopes.OWN_FILE])))
            own = own.filter(fits(own["message"], relay.hint))
            whole = texts.take(own["number"])
            is_tagged_otherwise = pc.and_(
                pc.equal(own["program"], envelopes.OWN_FILE), pc.invert(fits(whole, r"^[\[{]"))
            )
            rebuilt = pc.binary_join_element_wise(own["stamp"].fill_null(""), f" {relay.program}: ", own["message"], "")
            rebuilt = pc.replace_substring_regex(rebuilt, r"[\r\n]", " ")
            chosen = pc.if_else(fits(whole, r"^\s*\{"), rebuilt, whole).filter(pc.invert(is_tagged_otherwise))
            if len(chosen):
                data = "".join(f"{line}\n" for line in chosen.to_pylist()).encode()
                yield capture.replace(format=relay.format, data=data, resumed=True, timed=False)

    def _wanted(self, lines: pa.RecordBatch, harvest: Harvest) -> pa.RecordBatch:
        """Keeps the lines of the chosen programs, and any other that tells of a fault."""
        catalogue, count = self._catalogue, len(lines)

        def among(patterns: list[str], names: pa.Array) -> pa.Array:
            return pa.array(
                [any(fnmatchcase(name, each) for each in patterns) for name in names.to_pylist()], pa.bool_()
            )

        searched = {name for shape in catalogue.shapes for name in shape.programs or "*"}
        lines = rows_where(
            lines, by_distinct(lines["program"], lambda names: among([*catalogue.programs, *searched], names))
        )
        is_long = pc.greater(pc.binary_length(lines["message"]), LONGEST)
        messages = where(is_long, lines["message"], lambda some: pc.utf8_slice_codeunits(some, 0, LONGEST))
        lines = envelopes.without_uptime(with_columns(lines, message=messages))
        lines = with_columns(lines, is_known=self._spotter.candidates(lines))
        is_chosen = by_distinct(lines["program"], lambda names: among([*catalogue.programs], names))
        lines = rows_where(lines, pc.or_(is_chosen, lines["is_known"]))
        harvest.counts[OTHER_PROGRAM] = count - len(lines)
        return lines

    def _placed(self, lines: pa.RecordBatch, capture: Capture, snapshot: Snapshot, harvest: Harvest) -> pa.RecordBatch:
        given = short_host(node_of(snapshot, None)) if snapshot.node else None

        def short(names: pa.Array) -> pa.Array:
            found = (short_host(name)[:255] or None for name in names.to_pylist())
            return pa.array([given or name if name == "localhost" else name for name in found], pa.string())

        nodes = pc.coalesce(by_distinct(lines["node"], short), pa.scalar(given, pa.string()))
        # The controller's lines are of use without a node, and have been passed on.
        is_relayed = pc.is_in(
            lines["program"], pa.array([each.program for each in self._catalogue.relays], pa.string())
        )
        is_spared = pc.and_(pc.is_null(nodes), is_relayed)
        harvest.counts[OTHER_PROGRAM] += is_spared.true_count
        lines = rows_where(with_columns(lines, node=nodes), pc.invert(is_spared))
        return _without(lines, pc.is_null(lines["node"]), _NO_NODE, capture, harvest)

    def _gather(self, lines: pa.RecordBatch, capture: Capture, harvest: Harvest) -> Harvest:
        if not len(lines):
            return harvest
        self.memory.began = self.memory.began or lines["logged_at"][0].as_py()
        self.memory.reached = lines["logged_at"][-1].as_py()
        numbers = repeats.numbered(lines, self.memory.latest)
        lines = with_columns(lines, repeat=self.seams.numbered(lines, numbers) if self.seams else numbers)
        harvest.findings += self._reboots(lines)
        if lines["is_known"].true_count:
            found = self._spotter.findings(lines.filter(lines["is_known"]), self.memory.began // 1000)
            harvest.findings += sorted(found, key=lambda each: each.began_at if isinstance(each, Burst) else 0)
        severities = pa.array(SEVERITIES).take(pc.bit_wise_and(lines["priority"], 7))
        lines = with_columns(lines, cluster=pa.repeat(capture.cluster, len(lines)), severity=severities)
        harvest.lines, harvest.counts[KEPT] = lines.select(LINES.names).cast(LINES), len(lines)
        return harvest

    def _reboots(self, lines: pa.RecordBatch) -> Iterator[Burst]:
        boots = pa.table(lines.select(["node", "boot_id", "logged_at"]).drop_null()).group_by(
            ["node", "boot_id"], use_threads=False
        )
        for boot in boots.aggregate([("logged_at", "min")]).sort_by("logged_at_min").to_pylist():
            node, boot_id = boot["node"], boot["boot_id"][:64]
            if self.memory.boot_ids.setdefault(node, boot_id) != boot_id:
                self.memory.boot_ids[node] = boot_id
                yield self._spotter.reboot(node, boot["logged_at_min"] // 1000, boot_id)


def first_time(snapshot: Snapshot) -> int | None:
    lines = envelopes.opened(pa.array(snapshot.text[:LONGEST].split("\n")))
    found = times.microseconds(lines["stamp"].drop_null(), snapshot.clock, snapshot.as_of, None).drop_null()
    return found[0].as_py() if len(found) else None


def _without(lines: pa.RecordBatch, is_bad: pa.Array, lack: str, capture: Capture, harvest: Harvest) -> pa.RecordBatch:
    if is_bad.true_count:
        first = capture.line + lines["number"].filter(is_bad)[0].as_py()
        harvest.counts[REJECTED] += is_bad.true_count
        harvest.captures.append(
            capture.replace(kind="rejected", line=first, note=f"lines have {lack}", data=b"", stamp=None)
        )
    return rows_where(lines, pc.invert(is_bad))
