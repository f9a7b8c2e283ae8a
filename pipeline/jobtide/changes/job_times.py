"""Checks the times in a job's report against each other and against what is possible, whatever its format."""

from msgspec.structs import replace

from jobtide.model.observations import UNLIMITED, JobReport
from jobtide.model.rows import LONGEST
from jobtide.model.states import ENDED, stage

DAY = 86400
EARLIEST = 315_532_800  # 1980: an earlier time is a zero or a small number that was printed as a date
AHEAD = 5 * 366 * DAY  # no time is accepted that is further than this after the input was read
BEFORE_SUBMIT = 3660  # seconds by which a start may precede the submit time, because of clocks or daylight saving
OVERDUE = 3600  # seconds by which a run may exceed its time limit

RUNAWAY = (
    "accounting shows it as running past its time limit, as when the end was lost, so it counts only up to the limit"
)
NO_SUBMIT = "the submit time is impossible, and is not used"
NO_START = "the start is impossible, and is not used"
NO_END = "the end is impossible, and is not used"
NO_RUN_TIME = "the run time is impossible, and is not used"
ENDS_FIRST = "the end is before the start, and is taken to be the start plus any stated run time"


def checked(report: JobReport, now: float) -> JobReport:
    """Returns the report without its impossible times. A stated run time then gives a missing start or end."""
    facts, latest, notices = report.facts, now + AHEAD, list[str]()
    submit, start, end, elapsed = report.submitted_at, facts.started_at, facts.ended_at, facts.elapsed_seconds
    if submit is not None and not EARLIEST <= submit <= latest:
        submit = _drop(notices, NO_SUBMIT)
    if elapsed is not None and elapsed > LONGEST:
        elapsed = _drop(notices, NO_RUN_TIME)
    stated = elapsed if stage(report.state) == ENDED else None
    if end is not None and not EARLIEST <= end <= latest:
        end = _drop(notices, NO_END)
    # An inexact submit time may be that of a later move to another queue.
    first = submit - (366 * DAY if report.provisional else BEFORE_SUBMIT) if submit else EARLIEST
    if start is not None and not first <= start <= latest:
        start = _drop(notices, NO_START)
    if start and end and end - start > LONGEST:
        # A start that follows a known submit time is the more credible of the two.
        start, end = (start, _drop(notices, NO_END)) if submit else (_drop(notices, NO_START), end)
    elif start and end and end < start:
        end = _drop(notices, ENDS_FIRST)
    elif start and not end and start + LONGEST < report.as_of <= latest and stage(report.state) != ENDED:
        start = _drop(notices, NO_START)
    limit = facts.time_limit_seconds or UNLIMITED
    if report.exported_at and report.state == "RUNNING" and start and limit != UNLIMITED:
        due = start + limit + (facts.suspended_seconds or 0)
        if report.as_of > due + OVERDUE:
            report = replace(report, as_of=due, notices=(*report.notices, RUNAWAY))
    if not notices and elapsed is None and report.as_of <= latest:
        return report
    # The time that a job was suspended may have been worked out from the time that is now dropped.
    suspended = None if notices else facts.suspended_seconds
    if stage(report.state) == ENDED and (elapsed or (elapsed == 0 and not notices)):
        span = elapsed + (suspended or 0)
        start, end = start or (end and end - span), end or (start and start + span)
    end = end or (start if ENDS_FIRST in notices else None)
    elapsed = elapsed if not (start or end) and stage(report.state) == ENDED else None
    own_time = max(submit or 0, start or 0, end or 0)
    is_sound = EARLIEST <= report.as_of <= latest and not (
        notices and report.as_of in (facts.started_at, facts.ended_at)
    )
    return replace(
        report,
        facts=replace(facts, started_at=start, ended_at=end, suspended_seconds=suspended, elapsed_seconds=elapsed),
        as_of=max(report.as_of, own_time) if is_sound else own_time or now,
        state_at=report.state_at if EARLIEST <= (report.state_at or 0) <= latest else None,
        submitted_at=submit,
        is_end_derived=end != facts.ended_at,
        stated_seconds=report.stated_seconds or stated or None,  # 0 often means that it was not measured
        provisional=report.provisional or NO_SUBMIT in notices,
        notices=(*report.notices, *notices),
    )


def _drop(notices: list[str], reason: str) -> int | None:
    notices.append(reason)
    return None
