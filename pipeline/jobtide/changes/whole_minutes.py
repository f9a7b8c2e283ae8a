"""Takes an export whose times are cut to the minute, as a spreadsheet saves it, for the runs that have exact times.

Either may come first, and the exact times are kept. The attempt keeps the run key that it was first given.
"""

from msgspec.structs import replace

from jobtide.changes.attempt import Attempt
from jobtide.model.forgotten import are_different
from jobtide.model.observations import JobReport, Rank
from jobtide.model.states import CONTINUED

MINUTE = 60


def aligned(attempts: list[Attempt], report: JobReport) -> JobReport:
    """Gives the exact times to the report, or to the attempt, that has only their minutes."""
    if not attempts or report.rank < Rank.POLL or report.indirect:
        return report
    if not any(map(_may_be_cut, (report, *(held for attempt in attempts for held in attempt.reports)))):
        return report
    known = [replace(each.current, facts=each.facts, submitted_at=each.submitted_at) for each in attempts]
    if any(_times(each) == _times(report) for each in known):
        return report
    for attempt, whole in zip(attempts, known, strict=True):
        if _is_cut_from(report, whole):
            return _with_times_of(whole, report)
        if _is_cut_from(whole, report):
            attempt.reports = [_with_times_of(report, held) for held in attempt.reports]
            attempt.submitted_at = _exact(attempt.submitted_at, report.submitted_at)
            attempt.began_at = _exact(attempt.began_at, report.submitted_at or report.facts.started_at)
            break
    return report


def _times(report: JobReport) -> tuple[int | None, int | None, int | None]:
    return report.submitted_at, report.facts.started_at, report.facts.ended_at


def _may_be_cut(report: JobReport) -> bool:
    """One whole minute is too often chance."""
    if report.exported_at is None:
        return False
    submit, start, end = _times(report)
    if any(at % MINUTE for at in (submit, start, None if report.is_end_derived else end) if at):
        return False
    return sum(at is not None and not at % MINUTE for at in (submit, start, end)) > 1 or _seconds(report) is not None


def _is_cut_from(cut: JobReport, exact: JobReport) -> bool:
    if not _may_be_cut(cut) or exact.rank < Rank.POLL or exact.indirect:
        return False
    ours, theirs = cut.facts, exact.facts
    if are_different(ours.user_name, theirs.user_name) or len({ours.restarts, theirs.restarts} - {None}) > 1:
        return False
    lost = [b - a for a, b in zip(_times(cut)[:2], _times(exact)[:2], strict=True) if a and b]
    if not (lost and all(0 <= seconds < MINUTE for seconds in lost)):
        return False
    is_end_cut = _exact(ours.ended_at, theirs.ended_at) != ours.ended_at
    if exact.rank != Rank.ACCOUNTING and cut.submitted_at == exact.submitted_at and not is_end_cut:
        return False  # two kinds of source may differ by seconds on a start that really is a whole minute
    # A run of seconds may be followed by another in the same minute, as after a resize.
    is_brief = any(seconds is not None and seconds < MINUTE for seconds in map(_seconds, (cut, exact)))
    ends_alike = is_end_cut or _seconds(cut) == _seconds(exact) or exact.facts.ended_at == ours.ended_at
    if is_brief and (not ends_alike or _may_be_followed_by(cut, exact)):
        return False
    return any(lost) or is_end_cut


def _may_be_followed_by(run: JobReport, other: JobReport) -> bool:
    """One export lists no run twice, and a run that was requeued or resized has a successor."""
    is_same_record = (other.state, other.rank) == (run.state, run.rank)
    return run.exported_at == other.exported_at or (run.state in CONTINUED and not is_same_record)


def _with_times_of(exact: JobReport, cut: JobReport) -> JobReport:
    facts, known = cut.facts, exact.facts
    start, end = _exact(facts.started_at, known.started_at), _exact(facts.ended_at, known.ended_at)
    if end and end % MINUTE and _seconds(cut) == _seconds(exact):
        end = known.ended_at
    # What a stated run time seems to leave of the time between whole minutes is no suspension.
    suspended = facts.suspended_seconds
    if suspended and known.ended_at and abs(suspended - (known.suspended_seconds or 0)) < MINUTE:
        suspended = known.suspended_seconds
    eligible_at = _exact(facts.eligible_at, known.eligible_at)
    return replace(
        cut,
        facts=replace(facts, started_at=start, ended_at=end, suspended_seconds=suspended, eligible_at=eligible_at),
        submitted_at=_exact(cut.submitted_at, exact.submitted_at),
        as_of=max(cut.as_of, end or start or 0),
    )


def _exact(cut: int | None, exact: int | None) -> int | None:
    return exact if exact and cut == exact - exact % MINUTE else cut


def _seconds(report: JobReport) -> int | None:
    start, end = report.facts.started_at, report.facts.ended_at
    return end - start if start and end else None
