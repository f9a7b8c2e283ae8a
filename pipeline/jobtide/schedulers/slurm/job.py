"""What Slurm's fields mean. Every job format is reduced to `Fields`, so that all of them agree."""

from functools import lru_cache
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from jobtide.changes.by_submit_time import LOG_DELAY
from jobtide.changes.job_times import BEFORE_SUBMIT, DAY
from jobtide.model.observations import Allocation, JobFacts, JobReport, Rank, Share, Usage
from jobtide.model.rows import LONGEST
from jobtide.model.states import ENDED, ENDING, FINAL, STARTED, stage
from jobtide.parsing.clock import Clock, best_fit
from jobtide.schedulers.slurm import resources, values
from jobtide.schedulers.slurm.resources import NO_REQUEST, Request, Tres

# In text output, these flags hide the base state. In accounting, REQUEUED and RESIZING close a record instead.
_WAITING = ("REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "SPECIAL_EXIT", "EXPEDITING", "RESV_DEL_HOLD")
_FLAGS = dict.fromkeys(_WAITING, "PENDING") | dict.fromkeys(("RESIZING", "STOPPED", "SIGNALING"), "RUNNING")
_FLAGS["STAGE_OUT"] = "COMPLETING"
STATES = {"PENDING", "COMPLETING", *STARTED, *FINAL, *_FLAGS} - {"UNKNOWN"}
_HAD_NODES = ("REQUEUED", "PREEMPTED", "NODE_FAIL", "COMPLETED", "TIMEOUT", "OUT_OF_MEMORY")
_FIRST_FEDERATED_ID = 1 << 26  # the higher bits name the cluster that the job was submitted to
_YEAR = 366 * 86400
_EPOCH = ("1969-12-31", "1970-01-01")  # the time 0, printed in any zone
_ROUNDING = 60  # seconds that are lost when a spreadsheet saves times to the minute
TIME_HINT = "if SLURM_TIME_FORMAT is set, unset it"
STARTS_AT_SUBMIT = "the start is before the submit time, as after a resize, so the run is counted from the submit time"
ELAPSED_WINS = "Elapsed disagrees with Start and End, so the end is taken from Elapsed: is the time zone right?"
TIMES_WIN = "Elapsed disagrees with Start and End by more than a day, and is not used"
LONG_PAUSE = (
    "End is an hour or more later than Start plus Elapsed, which is taken as suspension: is the time zone right?"
)


class Times(Struct, frozen=True):
    submit: int | None = None
    start: int | None = None
    end: int | None = None
    dst_ambiguous: bool = False


class Fields(Struct):
    job_id: str
    native_state: str
    times: Times  # as printed, forecasts included
    facts: JobFacts  # as printed; `report` fills in those that depend on the state
    nodes: tuple[str, ...] | None = None
    reason: str | None = None
    run_time: float | None = None
    suspend_time: int | None = None
    ran_before_suspension: int | None = None
    tres: Tres | None = None
    gres: tuple[Share, ...] = ()  # the job's totals, if they are given separately from TRES
    tres_is_allocated: bool = True  # `tres` is what a job that ran was given, not what it requested
    request: Request = NO_REQUEST
    devices: Allocation | None = None
    usage: Usage | None = None
    user_id: str | None = None
    cluster: str | None = None
    resize_time: int | None = None
    can_be_forged: bool = True  # a job name or comment can imitate fields in text output
    cpu_time: int | None = None  # the run time times the CPUs
    shares_cpus: bool = False
    priority: int | None = None


def facts_of(
    name: str | None, user: str | None, account: str | None, partition: str | None, qos: str | None
) -> JobFacts:
    """Begins a job's facts with the names that every format has, as they are printed."""
    facts = JobFacts(name=values.job_name(name), user_name=values.text(user), account=values.text(account))
    facts.partition, facts.qos = values.text(partition), values.text(qos)
    return facts


def identify(
    facts: JobFacts, job_id: str, array: str | None, tasks: str | None, het: str | None, offset: str | None
) -> None:
    """Fills in the ids. The display id is as sacct writes it: `12`, `12_3`, `12_[4-9%2]` or `12+0`."""
    facts.array_job_id, facts.het_job_id = array, het
    if array and tasks:
        facts.display_id = f"{array}_{tasks}" if tasks.isdigit() else f"{array}_[{tasks}]"
    else:
        facts.display_id = f"{het}+{offset or 0}" if het else job_id


def report(fields: Fields, rank: Rank, at: float | None) -> JobReport:
    """Builds a report. `at` is when the fields were true, if the poll or file gives that time."""
    facts, times, tres = fields.facts, fields.times, fields.tres
    submit, start, end, is_poll = times.submit, times.start, times.end, rank == Rank.POLL
    state = _state(fields.native_state, is_poll)
    if state == "RESIZING" and end and end == submit:
        state, end = "RUNNING", None  # Slurm writes the next record over this one, which lasted no time
    elif state == "REVOKED" and not end:
        state = "PENDING"  # only its siblings may run it, and none has started it yet
    elif state == "PENDING" and facts.het_job_id and not is_poll and start and end and fields.nodes:
        state = "REQUEUED"  # its start was undone, because another component could not start
    if requeuing := is_poll and _is_requeuing(state, fields):
        state, start, end, facts.restarts = "REQUEUED", None, None, facts.restarts - 1 if facts.restarts else None
    if not is_poll and facts.display_id == fields.job_id and fields.job_id.isdigit():
        facts.display_id = None  # a task may be shown by its raw id, in jobcomp or just after a restart
    # If accounting has lost a job's first messages, it makes up a record from the last.
    is_stub = rank == Rank.ACCOUNTING and not (start or fields.nodes) and bool(tres and fields.tres_is_allocated)
    if facts.name == "allocation" and not (is_poll or start or facts.partition or fields.nodes):
        facts.name, is_stub = None, True
        facts.user_name = None if facts.user_name == "root" else facts.user_name  # its uid is 0, whoever ran it
    reached = stage(state)
    if is_poll and reached >= ENDING and not requeuing and end is None and fields.can_be_forged:
        raise ValueError(f"job {fields.job_id} is {state} with no end time, which Slurm never prints: forged?")
    # A job that is cancelled while it waits is given a start time, but no nodes.
    never_ran = reached == ENDED and fields.nodes == () and (start or inf) >= (end or start or 0)
    if is_poll and state == "CANCELLED" and facts.restarts and start == end and not fields.run_time:
        never_ran = True  # it may still show the nodes of its last run
    ran = state not in ("PENDING", "REVOKED") and not never_ran
    notices: tuple[str, ...] = ()
    elapsed = fields.run_time
    if ran and not is_poll:
        start, end, notices = _reconciled(fields, has_ended=reached == ENDED)
        facts.elapsed_seconds = None if fields.run_time is None else int(fields.run_time)
    has_started = ran and bool(start or facts.elapsed_seconds)
    facts.started_at = start if ran else None
    facts.ended_at = end if reached >= ENDING else None
    if reached != ENDED or requeuing:
        facts.exit_code = facts.signal = None
    # Accounting can miss the start of an attempt that was requeued at once.
    facts.nodes = _nodes(fields, state) if ran or is_stub or state in _HAD_NODES else ()
    facts.suspended_seconds = _suspended(fields) if has_started else None
    shares, gpus = _shares(fields)
    if tres:
        facts.cpus, facts.memory_bytes = tres.cpus or facts.cpus, tres.memory_bytes or facts.memory_bytes
        facts.billing = tres.billing if has_started and fields.tres_is_allocated else None
        facts.energy_joules = (facts.energy_joules or tres.energy_joules) if reached == ENDED else None
    if shares or tres:
        facts.gpus = gpus
    # A begin time that has not come yet is a forecast.
    if (facts.eligible_at or 0) > (facts.started_at or facts.ended_at or max(at or 0, submit or 0) or inf):
        facts.eligible_at = None
    devices = fields.devices
    if devices and tres and fields.tres_is_allocated and devices.gpus < resources.gpus(tres.shares):
        devices = None  # some devices are missing, and billing would miss them too
    state_at = fields.suspend_time if state in STARTED else None
    as_of = max(at or 0, submit or 0, facts.started_at or 0, facts.ended_at or 0, state_at or 0)
    if at is None and state == "RUNNING" and start and fields.run_time and is_poll:
        as_of = max(as_of, start + int(fields.run_time) + (facts.suspended_seconds or 0))
    # A requeued job still shows when an earlier run was resized.
    resized_at = fields.resize_time
    is_resized = resized_at and facts.started_at and submit and submit < resized_at >= facts.started_at
    return JobReport(
        fields.job_id,
        rank,
        as_of,
        facts,
        state,
        native_state=fields.native_state,
        reason=fields.reason,
        state_at=state_at,
        submitted_at=submit,
        provisional=submit is None or not fields.job_id.isdigit(),
        dst_ambiguous=times.dst_ambiguous,
        inferred=requeuing,
        allocation=(devices or resources.totals(shares, facts.nodes)) if ran and not requeuing else None,
        usage=fields.usage,
        user_id=fields.user_id,
        cluster=fields.cluster,
        notices=notices,
        stated_seconds=int(elapsed) if elapsed and TIMES_WIN in notices else None,
        stated_cpu_seconds=fields.cpu_time if reached == ENDED and facts.elapsed_seconds is not None else None,
        shares_cpus=fields.shares_cpus,
        resized_at=resized_at if is_resized else None,
        expected_start=times.start if is_poll and state == "PENDING" else None,
        priority=fields.priority if state == "PENDING" else None,
    )


def completion_state(state: str, job_id: str, nodes: tuple[str, ...]) -> str:
    """A completion record has the state without its flags. That of a requeued attempt is already PENDING."""
    if not nodes and int(job_id) >= _FIRST_FEDERATED_ID and state not in ("CANCELLED", "DEADLINE"):
        return "REVOKED"
    return "REQUEUED" if state == "PENDING" else state


def completion_times(state: str, times: Times) -> Times:
    """Once a job is resized, each of its completion records gives the last resize as its start, even in a later run."""
    submit, start, end = times.submit, times.start, times.end
    if state == "RESIZING" and start and (end or 0) - start <= 1:
        return replace(times, start=None, end=start)
    return replace(times, start=None) if start and submit and submit - start > 0 else times


def is_lost_start(batch_start: int | None, submit: int | None, end: int | None) -> bool:
    """Slurm 22.05 may store no start for a requeued attempt, although its script ran."""
    return bool(batch_start and (submit or 0) <= batch_start <= (end or 0))


def outlasts_script(end: int | None, batch_end: int | None) -> bool:
    """Such an attempt may then be held under the same submit time, so that its record ends long after its run."""
    return bool(batch_end and end and end - batch_end > LOG_DELAY)


def _shares(fields: Fields) -> tuple[tuple[Share, ...], int | None]:
    """Returns the job's generic resources, and its number of GPUs if that is known."""
    shares, request = (fields.tres.shares if fields.tres else ()) or fields.gres, fields.request
    if fields.gres and any(share.type for share in fields.gres) and not any(share.type for share in shares):
        shares = fields.gres
    if (gpus := resources.gpus(shares) if shares else 0) or not request.has_gpus:
        return shares, gpus
    nodes = (fields.tres.nodes if fields.tres else None) or len(fields.facts.nodes or ()) or request.nodes
    shares += resources.requested_gpus(request._replace(nodes=nodes))
    return shares, resources.gpus(shares) or None


def _reconciled(fields: Fields, *, has_ended: bool) -> tuple[int | None, int | None, tuple[str, ...]]:
    """Returns the start and end of a record from accounting or a completion log, and any notice about them."""
    submit, start, end = fields.times.submit, fields.times.start, fields.times.end
    elapsed, suspended = fields.run_time, fields.facts.suspended_seconds
    is_comparable = has_ended and start and end and elapsed is not None and max(elapsed, end - start) <= LONGEST
    surplus = (end or 0) - (start or 0) - (elapsed or 0) - (suspended or 0) if is_comparable else 0
    if start and submit and 0 < submit - start <= LONGEST:
        if surplus > _ROUNDING and submit - start > BEFORE_SUBMIT:
            return start, end, ()  # the tracker drops this start, and takes another from Elapsed
        # The record that follows a resizing repeats the job's first start, and would count that time twice.
        fields.run_time = None
        return submit, end, (STARTS_AT_SUBMIT,) if submit - start > _ROUNDING else ()
    if start and elapsed and not suspended and (surplus < -_ROUNDING or (surplus > _ROUNDING and suspended == 0)):
        if abs(surplus) > DAY:
            fields.run_time = None
            return start, end, (TIMES_WIN,)
        return start, start + int(elapsed), (ELAPSED_WINS,)
    return start, end, (LONG_PAUSE,) if suspended is None and surplus >= 3600 - _ROUNDING else ()


def read_times(clock: Clock, texts: tuple[str, str, str], run_time: float | None, now: float | None) -> Times:
    """Reads submit, start and end. In the repeated DST hour, it picks times that fit each other and the run time."""
    try:
        submits, starts, ends = [(0,) if text.startswith(_EPOCH) else clock.readings(text) or (None,) for text in texts]
    except ValueError as error:
        raise ValueError(f"{error}; {TIME_HINT}") from None
    if len(submits) == len(starts) == len(ends) == 1:
        return Times(submits[0], starts[0], ends[0], clock.offset_only)
    submit, start, end = best_fit((submits, starts, ends), run_time, now)
    return Times(submit, start, end, clock.offset_only or len(submits) > 1)


@lru_cache(maxsize=256)
def _state(native: str, is_poll: bool) -> str:
    words = native.upper().replace("+", " ").split()
    if not words or words[0] not in STATES:
        raise ValueError(f"unknown job state {native[:40]!r}")
    if "REVOKED" in words:
        return "REVOKED"  # a sibling cluster has the job, whatever the state beside the flag
    if not is_poll and words[0] in FINAL:
        return words[0]
    shown = next((word for word in ("COMPLETING", "STAGE_OUT", "CONFIGURING") if word in words), words[0])
    return _FLAGS.get(shown, shown)


def _is_requeuing(state: str, fields: Fields) -> bool:
    """While a requeued attempt is cleaned up, it shows the next attempt's restart count and forecast times.

    A component of a heterogeneous job counts no restart if its start is undone.
    """
    if state == "COMPLETING" and fields.native_state.startswith("PENDING"):
        return True
    if state != "COMPLETING" or not (fields.facts.restarts or fields.facts.het_job_id) or fields.run_time:
        return False
    if not (fields.times.start and fields.times.end):
        return True
    span = fields.times.end - fields.times.start
    return span >= _YEAR - 86400 or (span == fields.facts.time_limit_seconds and fields.reason != "TimeLimit")


def _nodes(fields: Fields, state: str) -> tuple[str, ...] | None:
    """While a job completes, its node list shrinks to those still cleaning up."""
    tearing_down = state == "COMPLETING" or (state == "REQUEUED" and fields.facts.ended_at is None)
    if tearing_down and not (fields.tres and fields.nodes and fields.tres.nodes == len(fields.nodes)):
        return None
    return fields.nodes or None


def _suspended(fields: Fields) -> int | None:
    facts = fields.facts
    if fields.ran_before_suspension is not None and facts.started_at:
        # The suspend time is that of the last suspension or resumption.
        since_start = (fields.suspend_time or facts.started_at) - facts.started_at
        return max(since_start - fields.ran_before_suspension, 0)
    if facts.suspended_seconds is None and facts.ended_at and facts.started_at and fields.run_time is not None:
        return max(facts.ended_at - facts.started_at - int(fields.run_time), 0)
    if facts.started_at and facts.ended_at and (facts.suspended_seconds or 0) > LONGEST:
        # After a resize during a suspension, accounting has a time of day here, and an Elapsed of 0.
        return max(facts.ended_at - facts.started_at, 0)
    return facts.suspended_seconds
