"""Divides the run of a resized job into parts, each of which is an attempt.

At a resize, accounting closes the job's record as RESIZING, and opens one that is submitted and starts at that moment.
All other sources go on with the first submit time. So their reports are sent to the part that they were made in, and
are moved there if the resize becomes known only later.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from jobtide.changes.attempt import Attempt
from jobtide.changes.conflicts import SLACK
from jobtide.changes.parts import without_size
from jobtide.model.forgotten import are_different
from jobtide.model.observations import Allocation, Detail, JobFacts, JobReport, Rank, Share
from jobtide.model.states import CONTINUED, ENDED, ENDING, STARTED, stage
from jobtide.schedulers.slurm import resources

ZONE_STEP = 900  # seconds, of which every time zone's offset is a multiple
OVERWRITTEN = "accounting has put a rerun's end in the record of a resized part, which counts only up to the requeue"
SIZE_ASSUMED = (
    "the job was resized unseen, and its earlier part counts at the later size until accounting gives its own"
)


def divide(attempts: list[Attempt], report: JobReport) -> list[JobReport]:
    """Returns what the report amounts to. The first is about one part; the others are still to be divided."""
    if not _may_be_of_a_part(attempts, report):
        return [report]
    if resized_at := report.resized_at:
        return _around_resize(attempts, replace(report, resized_at=None), resized_at)
    if missed := _missed_resize(_part_of(attempts, report), report):
        return [without_size(_until(missed, report)), _from(missed, report, attempts)]
    report = _sent_to_its_part(attempts, report)
    if repaired := _without_overwritten_record(attempts, report):
        return repaired
    if _opens_part(report.submitted_at, report.facts) and (moved := _cut(attempts, report.submitted_at or 0, report)):
        return [_with_devices(attempts, moved[0]), *moved[1:], report]
    moved = _cut(attempts, report.facts.ended_at) if report.state == "RESIZING" and report.facts.ended_at else []
    return [_with_devices(attempts, report), *moved[1:]]


def _missed_resize(part: Attempt | None, record: JobReport) -> int | None:
    """Under load, accounting may keep one record, with the last size, across a resize that another source states."""
    ends = (held.facts.ended_at for held in part.reports if held.state == "RESIZING") if part else ()
    return next((at for at in ends if at and _spans(record, at)), None)


def _spans(record: JobReport, at: int) -> bool:
    start, end = record.facts.started_at or at, (record.facts.ended_at or 0) - (record.state in CONTINUED)
    return record.rank == Rank.ACCOUNTING and start < at <= end


def _may_be_of_a_part(attempts: list[Attempt], report: JobReport) -> bool:
    if report.resized_at:
        return True
    if not attempts or report.state in (None, "PENDING"):
        return False
    is_only_part = len(attempts) == 1 and attempts[0].submitted_at == report.submitted_at
    return not is_only_part or "RESIZING" in (report.state, attempts[0].state)


def _opens_part(submitted_at: int | None, facts: JobFacts) -> bool:
    """A job that starts at once looks the same, so this only counts while an earlier attempt of its id runs."""
    return submitted_at is not None and submitted_at == facts.started_at


def _moment(report: JobReport) -> float:
    """Returns a time at which the reported part ran. A poll in the second of a resize may have come before it."""
    if ended_at := report.facts.ended_at:
        return ended_at - 0.5 if report.state == "RESIZING" else ended_at
    return report.as_of - 1 if report.rank == Rank.POLL else report.as_of


def _around_resize(attempts: list[Attempt], report: JobReport, at: int) -> list[JobReport]:
    """Divides a report that states the time of the last resize."""
    if any(each.state == "RESIZING" and each.facts.ended_at == at for each in attempts):
        return [_with_devices(attempts, _from(at, report, attempts))]
    moved = _cut(attempts, at)[1:]
    earlier = _sent_to_its_part(attempts, _until(at, report))
    part = _part_of(attempts, earlier)
    was_seen = part and part.facts.started_at
    earlier = without_size(earlier) if was_seen else replace(earlier, notices=(SIZE_ASSUMED,))
    return [earlier, *moved, _from(at, report, attempts)]


def _sent_to_its_part(attempts: list[Attempt], report: JobReport) -> JobReport:
    if report.rank == Rank.ACCOUNTING and report.submitted_at:
        return report
    moment = _moment(report)
    begun = [each for each in attempts if (report.submitted_at or 0) <= (each.began_at or 0) <= moment]
    resizes = [at for each in (begun if report.submitted_at else begun[-1:]) for at in _resizes(each, report)]
    # Without a Submit column, only a record that repeats the first start needs to be told its part.
    since = (report.facts.started_at or 0) + (report.rank == Rank.ACCOUNTING)
    passed = [at for at in resizes if max(since, (report.submitted_at or 0) + 1) <= at <= moment]
    return _from(max(passed), report, attempts) if passed else report


def _resizes(attempt: Attempt, report: JobReport) -> Iterator[int]:
    """Yields the times at which the report's run was resized, if the attempt is a part of it."""
    facts, state = attempt.facts, attempt.current.state
    if _are_other_runs(facts, report.facts):
        return
    if state == "RESIZING" and facts.ended_at:
        yield facts.ended_at
    is_later_part = report.submitted_at and not attempt.provisional and _opens_part(attempt.submitted_at, facts)
    if is_later_part and _fits_into(attempt.current, report):
        yield facts.started_at or 0


def _are_other_runs(one: JobFacts, other: JobFacts) -> bool:
    return are_different(one.user_name, other.user_name) or len({one.restarts, other.restarts} - {None}) > 1


def _fits_into(part: JobReport, run: JobReport) -> bool:
    """A record that was read in the wrong time zone also begins inside the run, but all its times are shifted."""
    is_shifted = ((part.submitted_at or 0) - (run.submitted_at or 0)) % ZONE_STEP == 0
    if is_shifted and _opens_part(run.submitted_at, run.facts):
        return False
    if part.state == "RESIZING" or run.state == "RESIZING" or not part.facts.ended_at:
        return True
    if run.facts.ended_at:
        return abs(part.facts.ended_at - run.facts.ended_at) <= SLACK
    return run.as_of <= part.facts.ended_at + SLACK


def _cut(attempts: list[Attempt], at: int, next_part: JobReport | None = None) -> list[JobReport]:
    """Takes what was reported after a resize out of the part before it.

    Returns a report that closes that part, and then those taken out; or nothing, if there were none.
    """
    part = next((each for each in reversed(attempts) if (each.began_at or 0) < at), None)
    if part is None or (next_part and _are_other_runs(part.facts, next_part.facts)):
        return []
    moved, kept, has_lost_size = [], [], False
    for held in part.reports:
        if held.rank == Rank.POLL and held.state in STARTED:
            held = replace(held, as_of=max(held.as_of, part.active_at))  # unchanged records are not reported
        is_later = held.rank < Rank.ACCOUNTING and held.state != "PENDING" and _moment(held) >= at
        if next_part is None and _spans(held, at):
            moved.append(replace(held, allocation=_last_allocation(part, held.facts)))
            held = without_size(_until(at, held))
            has_lost_size = True
        elif is_later and (held.facts.started_at or 0) <= at and (next_part is None or _fits_into(next_part, held)):
            moved.append(replace(held, allocation=_last_allocation(part, held.facts)))
            held = _until(at, held)
        kept.append(held)
    if not moved:
        return []
    endings = [
        JobReport(part.job_id, Rank.POLL, time, JobFacts(started_at=at), state, submitted_at=at, inferred=True)
        for state, time in part.inferred_endings.items()
        if time >= at
    ]
    part.reports, part.inferred_endings, part.seen_at, part.active_at = kept, {}, at, at
    if has_lost_size:
        part.reset_allocation(_last_allocation(part, part.facts))
    part.polled_running_at = min(part.polled_running_at, at)
    # A log's report has no submit time of its own.
    moved = [replace(each, submitted_at=each.submitted_at or part.submitted_at) for each in moved]
    closing = without_size(_until(at, moved[0]))
    return [closing, *(_from(at, each, attempts) for each in moved), *endings]


def _without_overwritten_record(attempts: list[Attempt], report: JobReport) -> list[JobReport]:
    """If a resized job is requeued, Slurm 22.05 writes the rerun's end and size over the record of the last part.

    The rerun's own record never gets an end. Returns nothing if the report neither is nor reveals such a record.
    """
    submitted_at = report.submitted_at or 0
    for first in (each for each in attempts if each.state == "RESIZING"):
        resized_at = first.facts.ended_at or 0
        if submitted_at == resized_at and report.rank == Rank.ACCOUNTING:
            rerun = next((each for each in attempts if (each.submitted_at or 0) > resized_at), None)
            if rerun and _outlasts(report, rerun.submitted_at or 0):
                return [_as_requeued(report, rerun.submitted_at or 0, first)]
        elif submitted_at > resized_at and not _opens_part(submitted_at, report.facts):
            part = next((each for each in attempts if each.submitted_at == resized_at), None)
            if part and part.current.rank == Rank.ACCOUNTING and _outlasts(record := part.current, submitted_at):
                part.reports.remove(record)
                requeued = _as_requeued(replace(record, allocation=part.allocation), submitted_at, first)
                part.reports = part.reports or [replace(requeued, allocation=None)]
                part.reset_allocation(requeued.allocation or _known_devices([first], part.facts))
                if report.rank == Rank.ACCOUNTING and stage(report.state) == ENDED:
                    report = replace(report, facts=replace(report.facts, ended_at=record.facts.ended_at))
                return [requeued, report]
    return []


def _outlasts(record: JobReport, rerun_at: int) -> bool:
    return (record.facts.ended_at or 0) > rerun_at


def _as_requeued(record: JobReport, at: int, earlier_part: Attempt) -> JobReport:
    """Returns what is left of an overwritten record, at a rank that any other source of the run outweighs."""
    ending = replace(_until(at, record), rank=Rank.LOG, state="REQUEUED", native_state=None, notices=(OVERWRITTEN,))
    ending.facts.suspended_seconds = None
    has_shrunk = (record.facts.cpus or 0) < (earlier_part.facts.cpus or 0)
    return ending if has_shrunk else without_size(ending)


def _until(at: int, report: JobReport) -> JobReport:
    """Returns what a report from after a resize says about the part before it."""
    facts = replace(report.facts, ended_at=at, exit_code=None, signal=None, ended_by=None, energy_joules=None)
    if stage(report.state) >= ENDING and report.rank != Rank.POLL and (facts.started_at or 0) >= at:
        facts.started_at = None  # jobcomp gives the resize as the start
    if not 0 < (report.state_at or 0) <= at and facts.suspended_seconds:
        facts.suspended_seconds = None  # it may have been suspended on either side
    ending = replace(report, facts=facts, as_of=at, state="RESIZING", native_state="RESIZING", inferred=False)
    return replace(ending, reason=None, state_at=None, usage=None, stated_seconds=None, stated_cpu_seconds=None)


def _from(at: int, report: JobReport, attempts: list[Attempt]) -> JobReport:
    """Returns what a report of the run says about the part that began with this resize."""
    facts = replace(report.facts, started_at=at, eligible_at=at)
    if facts.suspended_seconds:
        earlier = [each for each in attempts if (report.submitted_at or at) <= (each.began_at or 0) < at]
        counted = sum(each.facts.suspended_seconds or 0 for each in earlier)
        facts.suspended_seconds = max(facts.suspended_seconds - counted, 0)
    state_at = report.state_at and max(report.state_at, at)
    part = replace(report, facts=facts, as_of=max(report.as_of, at), state_at=state_at, submitted_at=at)
    return replace(part, provisional=not report.job_id.isdigit())


def _part_of(attempts: list[Attempt], report: JobReport) -> Attempt | None:
    return next((each for each in attempts if each.submitted_at == report.submitted_at), None)


def _last_allocation(part: Attempt, facts: JobFacts) -> Allocation | None:
    if part.allocation and facts.gpus in (None, part.allocation.gpus):
        return part.allocation if facts.gpus is not None else None
    types = {share.type for share in (part.allocation.shares if part.allocation else ()) if share.name == "gpu"}
    gpu_type = types.pop() if len(types) == 1 else None
    return resources.totals((Share("gpu", gpu_type, facts.gpus),), facts.nodes) if facts.gpus else None


def _with_devices(attempts: list[Attempt], report: JobReport) -> JobReport:
    """A part has one size, and a job keeps its devices on each node that it keeps."""
    part, run, gpus = _part_of(attempts, report), _run_of(attempts, report), report.facts.gpus
    if not run or gpus is None:
        return report
    allocation = report.allocation
    if not allocation or allocation.detail < Detail.PER_NODE:
        allocation = _known_devices(run, report.facts) or allocation
    if part and allocation and report.rank == Rank.ACCOUNTING and report.facts.nodes:
        # It holds from the part's start, so whatever else the polls have put there is withdrawn.
        grade = allocation.detail, allocation.shares[0].node is not None, report.rank, report.facts.started_at or 0
        part.allocation, part.allocation_grade, allocation = allocation, grade, None
    elif part and part.current.rank == Rank.ACCOUNTING and part.facts.gpus not in (None, gpus):
        allocation = None
    return replace(report, allocation=allocation)


def _known_devices(run: list[Attempt], facts: JobFacts) -> Allocation | None:
    nodes = set(facts.nodes or ())
    known = (holding.share for part in run for holding in part.holdings)
    shares = tuple(dict.fromkeys(share for share in known if share.node in nodes and share.indices is not None))
    return Allocation(Detail.PER_NODE, shares) if shares and resources.gpus(shares) == facts.gpus else None


def _run_of(attempts: list[Attempt], report: JobReport) -> list[Attempt]:
    """Returns the known parts of the report's run up to its own, or nothing if it was not resized."""
    earlier = [each for each in attempts if (each.began_at or 0) < (report.submitted_at or 0)]
    run = []
    if _opens_part(report.submitted_at, report.facts):
        while earlier and earlier[-1].current.state == "RESIZING":
            run.append(earlier.pop())
    part = _part_of(attempts, report)
    if part and (run or "RESIZING" in (report.state, part.state)):
        run.append(part)
    return run
