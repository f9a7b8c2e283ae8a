"""Takes the lines of a log out of their envelopes. Each line may have another."""

from collections.abc import Callable
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from jobtide.logs import json_lines
from jobtide.logs.catalogue import KERNEL
from jobtide.logs.columns import by_distinct, fits, none_if_empty, where, with_columns
from jobtide.logs.formats import CLOCK, DMESG_TIME, ISO_TIME, SYSLOG_TIME, UPTIME, YEARLESS_TIME
from jobtide.logs.json_lines import SEVERITIES

# `number` is the line's place in its batch, and `priority` is syslog's: the facility times 8, plus the severity.
OPENED = pa.schema(
    dict.fromkeys(("number", "pid", "priority"), pa.int32())
    | dict.fromkeys(("stamp", "node", "program", "message", "boot_id"), pa.string())
)
OWN_FILE = "slurmd"  # the program of a line that has only a time in brackets
Fields = dict[str, pa.Array]

_PRIORITY = r"(?:<(?P<priority>\d{1,3})>)?"
_TAG = r"(?P<program>[^\s:\[]+)(?:\[(?P<pid>\d{1,9})\])?"
_LEVEL = rf"(?:(?P<facility>[a-z0-9]+) *:(?P<level>[a-z]+) *: )?{_PRIORITY}"
_MESSAGE = r"(?P<message>(?s:.*))"
_USUAL = rf"^(?:{ISO_TIME}|{YEARLESS_TIME}) \S*[^\s:] [^\s:\[]+(?:\[\d{{1,9}}\])?: "
_DATA = r'(?:-|(?:\[(?:[^\]"]|"(?:[^"\\]|\\.)*")*\])+)'


def opened(lines: pa.Array) -> pa.RecordBatch:
    """Returns the lines that have an envelope, in their order."""
    numbers, parts = pa.arange(0, len(lines)).cast(pa.int32()), []
    for pattern, read in _ENVELOPES:
        chosen = fits(lines, pattern)
        if chosen.true_count == len(lines):
            parts.append(_batch(read(lines), numbers))
            break
        if chosen.true_count:
            parts.append(_batch(read(lines.filter(chosen)), numbers.filter(chosen)))
            lines, numbers = (each.filter(pc.invert(chosen)) for each in (lines, numbers))
    if len(parts) == 1:
        return parts[0]
    return pa.concat_batches(parts).sort_by("number") if parts else pa.RecordBatch.from_pylist([], OPENED)


def bare(lines: pa.Array) -> pa.RecordBatch:
    """For a file of the kernel's messages alone."""
    return _batch({"program": pa.repeat(KERNEL, len(lines)), "message": lines}, pa.arange(0, len(lines)))


def without_uptime(lines: pa.RecordBatch) -> pa.RecordBatch:
    """Moves the seconds since boot, which the kernel puts before its message, to a column."""
    messages = lines["message"]
    has_one = pc.and_(pc.equal(lines["program"], KERNEL), fits(messages, f"^{UPTIME}"))
    parts = pc.split_pattern(
        messages if has_one.true_count == len(lines) else messages.filter(has_one), "]", max_splits=1
    )
    seconds = pc.ascii_ltrim(pc.list_element(parts, 0), "[ ").cast(pa.float64())
    messages = where(has_one, messages, lambda _: pc.list_element(parts, 1))
    caller = r"^ ?\[ *[TC]\d+\]"
    messages = where(fits(messages, caller), messages, lambda some: pc.replace_substring_regex(some, caller, ""))
    uptime = where(has_one, pa.nulls(len(lines), pa.float64()), lambda _: seconds)
    return with_columns(lines, message=pc.ascii_trim_whitespace(messages), uptime_seconds=uptime)


def _batch(fields: Fields, numbers: pa.Array) -> pa.RecordBatch:
    fields["number"] = numbers
    columns = [
        fields[each.name].cast(each.type) if each.name in fields else pa.nulls(len(numbers), each.type)
        for each in OPENED
    ]
    batch = pa.record_batch(columns, OPENED)
    # Any user may log under the kernel's name, but neither with its facility nor without a process.
    is_of_user = pc.or_(pc.is_valid(batch["pid"]), pc.greater(batch["priority"], 7).fill_null(False))
    is_forged = pc.and_(is_of_user, pc.equal(batch["program"], KERNEL).fill_null(False))
    program = where(is_forged, batch["program"], lambda some: pa.repeat(json_lines.unproven(KERNEL), len(some)))
    return with_columns(batch, program=program)


def _extracted(pattern: str, lines: pa.Array, program: str | None = None) -> Fields:
    found = pc.extract_regex(lines, pattern)
    fields = {each.name: found.field(each.name) for each in found.type}
    fields |= {name: none_if_empty(column) for name, column in fields.items() if name != "message"}
    return fields | ({"program": pa.repeat(program, len(lines))} if program else {})


def _usual(lines: pa.Array) -> Fields:
    """Does for the lines of rsyslog and journalctl what `_tagged` would, in a fifth of the time."""
    halves = pc.split_pattern(lines, ": ", max_splits=1)
    header = pc.split_pattern(pc.list_element(halves, 0), " ", max_splits=2, reverse=True)
    stamp, node, tag = (pc.list_element(header, place) for place in range(3))
    tags = pc.dictionary_encode(tag)
    named = _tagged(f"^{_TAG}", tags.dictionary)
    fields = {"program": named["program"].take(tags.indices), "pid": named["pid"].cast(pa.int32()).take(tags.indices)}
    return fields | {"stamp": stamp, "node": node, "message": pc.list_element(halves, 1)}


def _tagged(pattern: str, lines: pa.Array) -> Fields:
    fields = _extracted(pattern, lines)
    return fields | {
        "program": by_distinct(fields["program"], lambda paths: pc.replace_substring_regex(paths, "^.*/", ""))
    }


def _dmesg(pattern: str, lines: pa.Array) -> Fields:
    fields = _extracted(pattern, lines, KERNEL)
    levels = pc.index_in(pc.replace_substring_regex(fields["level"], "^warn$", "warning"), pa.array(SEVERITIES))
    decoded = pc.add(levels, pc.if_else(pc.equal(fields["facility"], "kern"), 0, 8))
    return fields | {"priority": pc.coalesce(fields["priority"].cast(pa.int64()), decoded)}


def _kmsg(pattern: str, lines: pa.Array) -> Fields:
    fields = _extracted(pattern, lines, KERNEL)
    seconds = pc.binary_replace_slice(pc.ascii_lpad(fields["micros"], 7, "0"), -6, -6, ".")
    return fields | {"message": pc.binary_join_element_wise("[", seconds, "] ", fields["message"], "")}


def _own_file(pattern: str, lines: pa.Array) -> Fields:
    fields = _extracted(pattern, lines)
    return fields | {"program": pc.if_else(fits(fields["message"], r"^\[\w+\.\w+\] "), "slurmstepd", OWN_FILE)}


def _json(lines: pa.Array) -> Fields:
    """A shipper that reads a file passes on each line whole. Its own host and time then fill what the line lacks."""
    outer = pa.RecordBatch.from_pylist(list(map(json_lines.fields_of, lines.to_pylist())), OPENED)
    fields = dict(zip(outer.column_names, outer.columns, strict=True))
    is_whole = pc.and_(pc.is_null(outer["program"]), pc.invert(fits(outer["message"], r"^\{")))
    if is_whole.true_count:
        inner = opened(pc.if_else(is_whole, outer["message"], ""))
        places = pc.index_in(pa.arange(0, len(lines)).cast(pa.int32()), inner["number"])
        fields = {name: pc.coalesce(inner[name].take(places), column) for name, column in fields.items()}
    return fields


def _by(read: Callable[[str, pa.Array], Fields], header: str) -> tuple[str, Callable[[pa.Array], Fields]]:
    return f"^{header}", partial(read, f"^{header}{_MESSAGE}")


_ENVELOPES = (
    (_USUAL, _usual),
    (r"^\s*\{", _json),
    _by(_dmesg, rf"{_LEVEL}(?P<stamp>{DMESG_TIME})"),
    (rf"^{_LEVEL}{UPTIME}", partial(_dmesg, f"^{_LEVEL}{_MESSAGE}")),
    _by(_tagged, rf"{_PRIORITY}(?P<stamp>{SYSLOG_TIME}) (?:(?P<node>\S*[^\s:]) )?{_TAG}: ?"),
    _by(
        _tagged,
        rf"<(?P<priority>\d{{1,3}})>1 (?:-|(?P<stamp>{ISO_TIME})) (?:-|(?P<node>\S+)) (?:-|(?P<program>\S+?)):? "
        rf"(?:(?P<pid>\d{{1,9}})|\S+) \S+ {_DATA} ?\x{{feff}}?",
    ),
    _by(_kmsg, r"(?P<priority>\d{1,3}),\d+,(?P<micros>\d{1,15}),[^;]*;"),
    _by(_own_file, rf"\[(?P<stamp>{ISO_TIME}|{YEARLESS_TIME})\] "),
    _by(partial(_extracted, program="mmfs"), rf"(?P<stamp>\d{{4}}-\d\d-\d\d_{CLOCK}\.\d+[+-]\d{{4}}): "),
)
