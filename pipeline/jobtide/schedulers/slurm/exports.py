"""What the rows of one export from accounting say about each other: when it was made, and to which period it is cut."""

from collections import Counter
from itertools import pairwise

from jobtide.changes.job_times import DAY
from jobtide.model.observations import JobReport
from jobtide.model.states import ACTIVE, CONTINUED, ENDED, stage
from jobtide.parsing.clock import Clock
from jobtide.parsing.format import Snapshot

SHARED_ID = (
    "several jobs share this id, as the tasks of an array do in some exports, so none of them is stored:"
    " export the column JobIDRaw too, or give each row its own id"
)


def date(reports: list[JobReport], snapshot: Snapshot) -> None:
    """A job without an end was still there when the export was made, which was after all that it tells of."""
    open_ended = [each for each in reports if stage(each.state) <= ACTIVE and not each.facts.elapsed_seconds]
    if open_ended:
        possible = (each.as_of for each in reports if each.as_of < snapshot.captured_at + DAY)
        made_at = snapshot.at or max(possible, default=0)
        for report in open_ended:
            report.as_of = max(report.as_of, made_at)


def mark_period(reports: list[JobReport], clock: Clock) -> None:
    """`sacct -T` leaves no mark. Its period shows as a first start or last end that jobs share, or that is midnight."""
    starts = Counter(filter(None, (each.facts.started_at for each in reports)))
    ends = Counter(filter(None, (each.facts.ended_at for each in reports)))
    first, last = min(starts, default=0), max(ends, default=0)
    extremes = (first, starts[first]), (last, ends[last])
    edges = tuple(at for at, count in extremes if count > 1 or (count and clock.is_midnight(at)))
    for report in reports if edges else ():
        if report.facts.started_at in edges or report.facts.ended_at in edges:
            report.cut_at = edges


def share_an_id(rows: list[tuple[int, JobReport]], clock: Clock) -> bool:
    """Tells several jobs from one that is repeated, corrected or cut into periods. Each row comes with its place."""
    runs: dict[tuple[int, int, int, tuple[str, ...]], tuple[int, JobReport]] = {}
    for place, report in rows:
        facts = report.facts
        if facts.started_at and facts.ended_at and stage(report.state) == ENDED and report.state not in CONTINUED:
            runs.setdefault(
                (report.submitted_at or 0, facts.started_at, facts.ended_at, facts.nodes or ()), (place, report)
            )
    versions = Counter(run[:2] for run in runs if not clock.is_midnight(run[2]))
    if max(versions.values(), default=0) > 2:
        return True
    in_order = [runs[run] for run in sorted(runs)]
    return any(
        _are_two_jobs(one, other, clock, abs(place - then) == 1) for (place, one), (then, other) in pairwise(in_order)
    )


def _are_two_jobs(one: JobReport, other: JobReport, clock: Clock, are_neighbours: bool) -> bool:
    """Joined exports repeat a job too, but seldom in the next row, and never on other nodes."""
    first, second = one.facts, other.facts
    pause = (second.started_at or 0) - (first.ended_at or 0)
    if one.submitted_at != other.submitted_at or (pause >= -1 and not one.submitted_at):
        return False  # the job ran again, or its id was reused
    if first.nodes != second.nodes:
        return True
    is_cut = 0 <= pause <= 1 or clock.is_midnight(first.ended_at or 0) or clock.is_midnight(second.started_at or 0)
    return not is_cut and (are_neighbours or first.started_at != second.started_at)
