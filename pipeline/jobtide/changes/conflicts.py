"""The rules for two records of one attempt that disagree."""

from collections.abc import Iterator

from msgspec.structs import replace

from jobtide.model.forgotten import are_different
from jobtide.model.observations import JobFacts, JobReport, Rank
from jobtide.model.states import ENDED, stage

SLACK = 120  # seconds by which two kinds of source may differ about a start or an end
CLIPPED = "a record covers only part of the run, as with sacct -T, so the earliest start and the latest end are used"
OVERLAP = "two runs of one job id overlap, and both are counted: was one of the inputs read in the wrong time zone?"
_BILLED = ("started_at", "ended_at", "user_name", "account", "partition", "qos", "cpus", "gpus")
_LATER_EXPORT = "the later export, by its `captured` line or else by when its file was last written,"


def widened(report: JobReport, other: JobReport) -> JobReport:
    """Extends a report that may be clipped to cover the other's run."""
    own, theirs = report.facts, other.facts
    # Until its nodes have booted, a job has a start that accounting does not keep.
    if not report.may_be_clipped or other.rank == Rank.LOG or other.state == "CONFIGURING":
        return report
    shifts = {abs((own.started_at or 0) - (theirs.started_at or 0)), abs((own.ended_at or 0) - (theirs.ended_at or 0))}
    if other.rank != report.rank and shifts == {3600}:
        return report  # one of them was read in the wrong half of the hour that repeats
    slack = 0 if other.rank == report.rank else SLACK
    if (
        own.started_at
        and theirs.started_at
        and theirs.started_at < own.started_at - slack
        and _is_cut_at_start(report, other)
    ):
        own = replace(own, started_at=theirs.started_at)
    if own.ended_at and theirs.ended_at and theirs.ended_at > own.ended_at + slack and _is_cut_at_end(report, other):
        own = replace(own, ended_at=theirs.ended_at)
    if own is report.facts:
        return report
    as_of = max(report.as_of, own.ended_at or 0)
    return replace(report, facts=own, as_of=as_of, stated_seconds=None, stated_cpu_seconds=None)


def _is_cut_at_start(report: JobReport, other: JobReport) -> bool:
    """Two records of one run that end together are a record and its correction, unless there is a sign of a cut."""
    ends_together = other.rank == report.rank and _is_final(other) and report.facts.ended_at == other.facts.ended_at
    return report.exported_at is None or report.facts.started_at in report.cut_at or not ends_together


def _is_cut_at_end(report: JobReport, other: JobReport) -> bool:
    """Likewise for two that start together. A cut never changes the state."""
    if report.exported_at is None:
        return True
    apart = abs((report.facts.started_at or 0) - (other.facts.started_at or 0))
    starts_together = apart <= (0 if other.rank == report.rank else SLACK)
    if other.rank == report.rank and _is_final(report) and _is_final(other) and report.state != other.state:
        return apart > 0 and (report.facts.ended_at or 0) <= (other.facts.started_at or 0)
    return report.facts.ended_at in report.cut_at or not starts_together


def is_correction(report: JobReport, other: JobReport) -> bool:
    """Returns whether `report` is from a later export of the same database, and both tell how the attempt ended."""
    if report.exported_at is None or report.source_priority != other.source_priority:
        return False
    return report.exported_at > (other.exported_at or 0) and _is_final(report) and _is_final(other)


def disagreements(held: JobReport, report: JobReport) -> Iterator[str]:
    """Yields a notice if two records of how the attempt ended differ in something that is billed."""
    if not (_is_final(held) and _is_final(report)):
        return
    pairs = {name: (getattr(held.facts, name), getattr(report.facts, name)) for name in _BILLED}
    pairs = {name: pair for name, pair in pairs.items() if None not in pair}
    if not are_different(held.facts.user_name, report.facts.user_name):
        pairs.pop("user_name", None)
    if held.rank != report.rank:
        names = [name for name in _BILLED[:2] if name in pairs and abs(pairs[name][0] - pairs[name][1]) > SLACK]
        if min(held.rank, report.rank) > Rank.POLL:
            names += [name for name in ("user_name", "account", "gpus") if len(set(pairs.get(name, ()))) > 1]
        if names:
            yield f"two kinds of source disagree on {', '.join(names)}, and the more reliable one is used"
    elif held.rank > Rank.POLL:
        pairs["state"] = held.state, report.state
        if names := [name for name, (one, other) in pairs.items() if one != other]:
            is_dated = is_correction(report, held) or is_correction(held, report)
            winner = _LATER_EXPORT if is_dated else "the one that ends later, or else is read later,"
            yield f"two records disagree on {', '.join(names)}: {winner} is used"


def overlap(earlier: JobFacts, later: JobFacts) -> bool:
    return bool(earlier.started_at and later.started_at and (earlier.ended_at or 0) > later.started_at + SLACK)


def _is_final(report: JobReport) -> bool:
    return stage(report.state) == ENDED and report.rank >= Rank.POLL and not report.indirect
