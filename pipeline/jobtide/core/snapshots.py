"""Turns a framed snapshot of any format into observations, including when it is damaged."""

import codecs
import dataclasses
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from jobtide.changes.context import Context
from jobtide.model.observations import Failed, JobListing, Observation, Rejected, ZoneAssumed
from jobtide.model.samples import TELEMETRY
from jobtide.parsing import documents
from jobtide.parsing.clock import Clock
from jobtide.parsing.format import PARSE_ERRORS, Format, Framing, Snapshot, UnreadOutput, detect, table_with, unmarked
from jobtide.schedulers.registry import FORMATS, UNREAD, scheduler_named, with_advice
from jobtide_connectors.capture import MIB, Capture

PART = 2 * MIB
MAX_REJECTS = 100  # rejected records that are reported individually for one snapshot
UNKNOWN = "not in any format that jobtide reads"
_HEAD = 4096  # bytes in which an output that is not read must be recognised
_PROMPT = re.compile(rb"(?m)^[^\n=|<]*[$#>%] *\Z")  # copied from a terminal along with the output
_ERROR_WORDS = re.compile(rb"(?i)\berrors?\b|unable to|timed out|not found|refused")


def format_of(capture: Capture) -> Format | None:
    if capture.format is None:
        return detect(capture.data, FORMATS.values()) or table_with(capture.columns, FORMATS.values())
    if capture.format not in FORMATS:
        raise ValueError(f"unknown format {capture.format[:40]!r}: known are {', '.join(FORMATS)}")
    return FORMATS[capture.format]


def is_telemetry(capture: Capture) -> bool:
    return capture.format in FORMATS and FORMATS[capture.format or ""].scheduler == TELEMETRY


def stated_time(capture: Capture) -> float | None:
    """Returns the time of the `captured` line or of the live poll. Raises ValueError if it cannot be read."""
    if capture.stamp:
        return Clock(capture.tz, capture.local_tz, capture.stamp).stamped_at
    return capture.captured_at if capture.timed else None


def prompt_start(data: bytes) -> int:
    """Returns the size of the output without the shell's prompt below it."""
    prompt = _PROMPT.search(data, max(len(data) - 200, 0))
    return prompt.start() if prompt else len(data)


def has_old_line_ends(data: bytes) -> bool:
    return data.count(b"\r", 0, 4096) > 1 and b"\n" not in data[:4096]


def snapshot_of(capture: Capture, listed: Mapping[str, int]) -> Snapshot:
    """Normalises a capture for its parser. Raises ValueError if the capture time cannot be read."""
    clock = Clock(capture.tz, capture.local_tz, capture.stamp)
    at = clock.stamped_at = capture.redated_at or clock.stamped_at
    if at is None and (capture.timed or capture.scope == "queue"):
        at = capture.captured_at
    data = unmarked(capture.data)
    data = data[: prompt_start(data)]
    data = data.replace(b"\r\n", b"\n") if b"\r" in data else data
    # A copy from a web page has no-break spaces.
    data = data.replace(b"\xc2\xa0", b" ") if b"\xc2" in data else data
    about = capture.heading, capture.resumed, listed, capture.columns, capture.origin, capture.node
    return Snapshot(data, clock, at, capture.captured_at, *about, capture.gpu_resource)


class Reading(NamedTuple):
    """A snapshot as its parser reads it."""

    fmt: Format | None
    at: float | None
    observations: Iterator[Observation]

    def describe(self, capture: Capture, context: Context) -> None:
        """Completes the context with what the snapshot says of itself."""
        context.scheduler = self.fmt.scheduler if self.fmt else None
        context.job_rules = scheduler_named(context.scheduler).jobs
        context.dated, context.partial = self.at is not None, capture.scope == "partial"
        context.partial |= context.scheduler == TELEMETRY  # the pages of many nodes come at no regular interval
        context.observed_at = capture.captured_at if self.at is None else self.at


def context_of(capture: Capture) -> Context:
    context = Context(capture.cluster, capture.source, None, capture.captured_at, capture.read_at, capture.timed)
    context.origin, context.job_id, context.is_ingested = capture.origin, capture.job_id, bool(capture.digest)
    if fmt := FORMATS.get(capture.format or ""):
        context.scheduler = fmt.scheduler
    return context


def read(capture: Capture, listed: Mapping[str, int]) -> Reading:
    """Raises ValueError if the format or the capture time is invalid. The observations are parsed as they are taken."""
    fmt, snapshot = format_of(capture), snapshot_of(capture, listed)

    def observations() -> Iterator[Observation]:
        if capture.note and not capture.data.strip():  # it was not recognised, so only empty lines were passed on
            yield Rejected(capture.note, len(capture.data))
            return
        rejects = 0
        for each in observe(snapshot, fmt):
            rejects += isinstance(each, Rejected)
            if rejects <= MAX_REJECTS or not isinstance(each, Rejected):
                yield each
        if rejects > MAX_REJECTS:
            yield Rejected(f"{rejects - MAX_REJECTS} more records were rejected")
        if snapshot.clock.assumed_local:
            yield ZoneAssumed()

    return Reading(fmt, snapshot.at, observations())


Read = Callable[[Capture, Mapping[str, int]], Reading]  # `read`, or whatever gives the same result sooner


def local_zone_notice(capture: Capture) -> str:
    return f"times without a zone are read as {capture.local_tz}, as none was given; --tz or tz changes that"


def why_unread(data: bytes, besides: Collection[UnreadOutput] = ()) -> str | None:
    """Names an ordinary output of a scheduler that jobtide does not read, and says what to use instead."""
    head = unmarked(data[:_HEAD])
    outputs = (each for each in UNREAD if each not in besides)
    found = [(match.start(), each) for each in outputs if (match := re.search(each.signature, head, re.M | re.I))]
    if not found:
        return None
    _, output = min(found, key=lambda pair: pair[0])
    return f"this is {output.name}, which jobtide does not read: use {output.instead}"


def observe(snapshot: Snapshot, fmt: Format | None) -> Iterator[Observation]:
    data = snapshot.data
    if not data or data.isspace():
        # Under a `captured` line, empty output may also be a failure whose error message was not saved.
        if (
            fmt
            and fmt.may_be_empty
            and snapshot.at is not None
            and (fmt.is_empty_when_saved or not snapshot.clock.stamped_at)
        ):
            yield JobListing({}, whole=True)
        elif not snapshot.resumed:
            yield Failed("the poll printed nothing, so it is treated as failed")
        return
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        yield Rejected("it is in UTF-16: save it as UTF-8")
        return
    if has_old_line_ends(data):
        yield Rejected("its lines end in a carriage return alone: save it with Unix or Windows line ends")
        return
    is_document = fmt and fmt.framing is Framing.JSON and documents.START.match(data)
    recognised = fmt and (snapshot.resumed or is_document or fmt.signature.search(data))
    # Any line may open a log.
    if not (recognised or (fmt and fmt.framing is Framing.LOG)) and (reason := why_unread(data)):
        yield Rejected(reason)
    elif not recognised and len(data) < 4096 and (error_word := _ERROR_WORDS.search(data)) and (fmt or snapshot.at):
        message = data[data.rfind(b"\n", 0, error_word.start()) + 1 :].partition(b"\n")[0]
        yield Failed(message.decode(errors="replace").strip())
    elif fmt is None:
        blank = data[: len(data) - len(data.lstrip())].count(b"\n")
        yield Rejected(with_advice(UNKNOWN, data[:_HEAD]), blank)
    elif (hole := data.find(b"\0")) >= 0 and fmt.framing is not Framing.LOG:
        # The text before and after the NUL bytes may belong to different jobs.
        yield Rejected("the snapshot holds NUL bytes, so part of it is lost", data.count(b"\n", 0, hole))
    else:
        if hole >= 0:
            yield Rejected("NUL bytes stand where part of the log is lost", data.count(b"\n", 0, hole))
            snapshot.data = b"\n".join(line.rpartition(b"\0")[2] for line in data.split(b"\n"))
        if fmt.framing is Framing.JSON and (start := documents.START.search(data, 0, 4096)):
            snapshot.data = data[start.start(1) :]
        try:
            yield from _parse_in_parts(snapshot, fmt) if fmt.framing is Framing.LOG else fmt.parse(snapshot)
        except (*PARSE_ERRORS, KeyError) as error:
            reason = f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error)
            if fmt.check_columns and not snapshot.resumed:  # another program's table may begin like this one
                foreign = why_unread(data, besides=scheduler_named(fmt.scheduler).unread)
                reason = foreign or with_advice(reason, data[:_HEAD], delimiters=b",;\t")
            yield Rejected(reason, text=data[:400].decode(errors="replace"))


def _parse_in_parts(snapshot: Snapshot, fmt: Format) -> Iterator[Observation]:
    """Parses a log in parts, as if it were tailed, so that a large poll takes no more memory than a small one."""
    data, heading, start, line = snapshot.data, snapshot.heading, 0, 0
    while start < len(data):
        part = data[start : start + PART]
        if start + PART < len(data):
            part = part[:size] if (size := fmt.complete_size(part, heading, False)) else data[start:]
        resumed = snapshot.resumed or start > 0
        for each in fmt.parse(dataclasses.replace(snapshot, data=part, heading=heading, resumed=resumed)):
            yield (replace(each, line=each.line + line) if isinstance(each, Rejected) else each)
        if (start := start + len(part)) < len(data):
            heading, line = fmt.heading(part, heading) or heading, line + part.count(b"\n")
