"""Turns a job's ad into reports. Many of its values outlive the attempt that they describe."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import PurePosixPath

from msgspec.structs import replace

from jobtide.model.observations import JobFacts, JobReport, Rank, Totals, Usage
from jobtide.parsing.format import Snapshot
from jobtide.parsing.limits import bounded
from jobtide.schedulers.htcondor import claims
from jobtide.schedulers.htcondor.ad import Ad

ATTRIBUTES = (
    *("ClusterId", "ProcId", "GlobalJobId", "QDate", "Owner", "AcctGroup", "JobBatchName", "Cmd", "ServerTime"),
    *("JobStatus", "LastJobStatus", "EnteredCurrentStatus", "HoldReasonCode", "RemoveReason", "VacateReasonCode"),
    *("NumShadowStarts", "NumJobStarts", "JobCurrentStartDate", "LastRemoteWallClockTime", "LastVacateTime"),
    *("CompletionDate", "EpochWriteDate", "EpochAdType", "LastSuspensionTime", "AllowedJobDuration"),
    *("ExitBySignal", "ExitCode", "ExitSignal", "OnExitRemove", "OnExitHold", "JobMaxRetries", "NumJobCompletions"),
    *(
        "AccountingGroup",
        "AcctGroupUser",
        "ProjectName",
        "RemotePool",
        "LastRemotePool",
        "RemoteUserCpu",
        "RemoteSysCpu",
    ),
    "RoutedFromJobId",
    *("JobStartDate", "JobRunCount", "RemoteWallClockTime", "CumulativeSlotTime", "MachineAttrSlotWeight0"),
    "MachineAttrCpus1",
    *("ResidentSetSize_RAW", "ResidentSetSize", "CumulativeSuspensionTime", "CommittedSuspensionTime"),
    *claims.ATTRIBUTES,
)
_IDLE, _RUNNING, _REMOVED, _COMPLETED, _HELD = range(1, 6)
_ACTIVE = {_RUNNING: "RUNNING", 6: "COMPLETING", 7: "SUSPENDED"}
_NAMES = {1: "Idle", 2: "Running", 3: "Removed", 4: "Completed", 5: "Held", 6: "TransferringOutput", 7: "Suspended"}
_NAMES |= {9: "Blocked", 10: "Preparing"}
_HOLDS = {3: "policy", 12: "output transfer", 13: "input transfer", 16: "spooling", 26: "policy"}
_HOLDS |= {34: "over its resources", 46: "time limit", 47: "time limit"}
_VACATED_BY_REMOVAL = 1023
_NOT_IN_NAMES = re.compile(r"[^\w.-]")


def hold_reason(code: int | None) -> str:
    """The scheduler's own text is not used, because it can quote a command line."""
    return "JobHeldUser" if code in (1, 15) else "JobHeld" + (f", {_HOLDS[code]}" if code in _HOLDS else "")


def removed(report: JobReport, reason: str | None) -> JobReport:
    """`reason` is the scheduler's text, which names the user or the policy that removed the job."""
    user = re.search(r"\(by user ([^\s@)]+)", reason or "")
    report.facts.ended_by = user[1] if user else None
    return replace(report, state="CANCELLED", reason="removed by a policy" if "expression" in (reason or "") else None)


def schedd(global_job_id: str | None) -> str | None:
    """Ids are unique only within one schedd, so each is a cluster of its own."""
    return _NOT_IN_NAMES.sub("_", (global_job_id or "").partition("#")[0])[:100] or None


def schedds(global_job_ids: re.Pattern[str], snapshot: Snapshot) -> set[str]:
    return set(filter(None, map(schedd, set(global_job_ids.findall(snapshot.text)))))


def is_left(ad: Ad) -> bool:
    """Returns whether the ad is from a history, and not from the queue."""
    return "EpochWriteDate" in ad or (ad.number("JobStatus") in (_REMOVED, _COMPLETED) and "ServerTime" not in ad)


def time_of(ad: Ad) -> int:
    return ad.time("EpochWriteDate") or ad.time("EnteredCurrentStatus") or 0


def _is_job(ad: Ad) -> bool:
    """Transfers have ads too, of another type or with a negative proc. A parallel job's first proc stands for all."""
    is_transfer = (ad.text("EpochAdType") or "EPOCH").upper() != "EPOCH" or str(ad.get("ProcId")).startswith("-")
    return not (is_transfer or claims.is_further_proc(ad))


def reports(ad: Ad, polled_at: float | None, further_procs: Sequence[Ad] = ()) -> Iterator[JobReport]:
    if not _is_job(ad):
        return
    cluster, proc, status, submitted_at = *map(ad.number, ("ClusterId", "ProcId", "JobStatus")), ad.time("QDate")
    if cluster is None or proc is None or status is None or submitted_at is None:
        raise ValueError(
            "the ad lacks ClusterId, ProcId, JobStatus or QDate: is it cut short, or are they not selected?"
        )
    if status not in _NAMES:
        raise ValueError(f"job {cluster}.{proc} has the unknown JobStatus {status}")
    rank = Rank.COMPLETION_LOG if "EpochWriteDate" in ad else Rank.ACCOUNTING if is_left(ad) else Rank.POLL
    if "RoutedFromJobId" in ad and (ad.time("JobCurrentStartDate") or submitted_at) < submitted_at:
        ad = ad.without("JobCurrentStartDate")  # a job that is routed again passes on the start of its last copy
    entered, start = ad.time("EnteredCurrentStatus"), ad.time("JobCurrentStartDate")
    as_of = polled_at or ad.time("ServerTime") or entered or submitted_at
    asked, held = claims.sizes(ad, further_procs)
    job = JobReport(f"{cluster}.{proc}", rank, as_of, _facts(ad, cluster, asked), None, _NAMES[status])
    job.submitted_at, job.cluster, job.notices = submitted_at, schedd(ad.text("GlobalJobId")), held.notices
    # The schedd adds a run to this total once its shadow has gone.
    job.totals = _totals(ad, asked, held, ad.number("RemoteWallClockTime"))
    if rank == Rank.COMPLETION_LOG:
        yield _epoch(_run(job, ad, held), ad)
    elif status in _ACTIVE and not _has_no_shadow_yet(ad):
        run, state = _run(job, ad, held), _ACTIVE[status]
        yield replace(run, state=state, state_at=ad.time("LastSuspensionTime") if state == "SUSPENDED" else None)
    elif status == _COMPLETED or (status == _REMOVED and ad.number("LastJobStatus") == _COMPLETED):
        # A finished job that was left in the queue has to be removed from it.
        ended_at = ad.time("CompletionDate") or _end_of_last_run(ad, start) or entered
        yield _exited(_counted(_ended(_run(job, ad, held), ad, "COMPLETED", ended_at), ad, asked, held), ad)
    elif status == _REMOVED and start and _was_removed_while_running(ad):
        ended_at = (_end_of_last_run(ad, start) if is_left(ad) else None) or entered
        run = _ended(_run(job, ad, held), ad, "CANCELLED", ended_at)
        yield removed(_counted(run, ad, asked, held), ad.text("RemoveReason"))
    else:
        if start:
            # Without a total, the job's latest change of status is all that tells when the run ended.
            ended_at = _end_of_last_run(ad, start) or (None if job.totals else entered)
            run = _counted(_ended(_run(job, ad, held), ad, "REQUEUED", ended_at), ad, asked, held)
            yield replace(run, native_state=None, rank=Rank.POLL)
        job.facts.restarts = _runs(ad)
        if status == _REMOVED:
            job.facts.nodes, job.facts.ended_at = (), entered
            yield removed(replace(job, as_of=entered or as_of), ad.text("RemoveReason"))
        else:
            reason = hold_reason(ad.number("HoldReasonCode")) if status == _HELD else None
            yield replace(job, state="PENDING", reason=reason)


def _facts(ad: Ad, cluster: int, asked: claims.Size) -> JobFacts:
    return JobFacts(
        array_job_id=str(cluster),
        name=ad.text("JobBatchName") or _program(ad.text("Cmd")),
        user_name=ad.text("Owner"),
        account=ad.text("AcctGroup") or _group(ad) or ad.text("ProjectName"),
        wckey=ad.text("ProjectName"),
        time_limit_seconds=ad.number("AllowedJobDuration"),
        cpus=asked.cpus,
        memory_bytes=asked.memory_bytes,
        gpus=asked.gpus,
    )


def _group(ad: Ad) -> str | None:
    """AccountingGroup is `group.user`, or one of the two. Either may have dots of its own."""
    name = (ad.text("AccountingGroup") or "").partition("@")[0]
    for user in filter(None, map(ad.text, ("AcctGroupUser", "Owner"))):
        if name == user or name.endswith(f".{user}"):
            return name.removesuffix(user)[:-1] or None
    return name.rpartition(".")[0] or name or None


@lru_cache(maxsize=64)
def _program(command: str | None) -> str | None:
    return PurePosixPath(command or "").name or None


def _runs(ad: Ad) -> int | None:
    """A job that runs without a shadow has only the later two counts, and NumJobStarts lags."""
    if "JobCurrentStartDate" not in ad:
        return 0 if ad.number("NumShadowStarts") in (None, 0) else None
    return ad.number("NumShadowStarts") or ad.number("JobRunCount") or ad.number("NumJobStarts") or None


def _has_no_shadow_yet(ad: Ad) -> bool:
    """The schedd marks a job as running a moment before it notes the start."""
    start, entered = ad.time("JobCurrentStartDate"), ad.time("EnteredCurrentStatus") or 0
    if start is None:
        return "NumJobStarts" in ad and "RemoteHost" not in ad and not claims.holds_no_slot(ad)
    return ad.number("LastJobStatus") == _IDLE and start < (_stated_end(ad, start) or 0) <= entered


def _was_removed_while_running(ad: Ad) -> bool:
    return (ad.number("LastJobStatus") or _RUNNING) in _ACTIVE


def _stated_end(ad: Ad, start: int) -> int | None:
    seconds, vacated_at = ad.number("LastRemoteWallClockTime"), ad.time("LastVacateTime") or 0
    if seconds is None and _runs(ad) == 1:
        seconds = ad.number("RemoteWallClockTime") or None
    return vacated_at if vacated_at > start else None if seconds is None else start + seconds


def _end_of_last_run(ad: Ad, start: int | None) -> int | None:
    if start is None:
        return None
    if _has_shadow(ad) and (ad.time("LastVacateTime") or 0) <= start:
        return ad.time("EnteredCurrentStatus")  # the job is being stopped, and the stated length is the previous run's
    return _stated_end(ad, start)


def _has_shadow(ad: Ad) -> bool:
    return "EpochWriteDate" in ad or ("RemoteHost" in ad and "ServerTime" in ad)


def _run(job: JobReport, ad: Ad, held: claims.Size) -> JobReport:
    """Returns a report about the job's latest run."""
    runs, start = _runs(ad), ad.time("JobCurrentStartDate")
    facts = replace(
        job.facts,
        restarts=runs - 1 if runs else None,
        started_at=start,
        partition=ad.text("RemotePool" if "RemoteHost" in ad else "LastRemotePool"),
        nodes=held.nodes,
        cpus=held.cpus,
        memory_bytes=held.memory_bytes,
        gpus=held.gpus,
    )
    return replace(job, facts=facts, allocation=held.allocation if start else None)


def _totals(ad: Ad, asked: claims.Size, held: claims.Size, seconds: int | None, last: int = 0) -> Totals | None:
    """`seconds` is the time of the earlier runs. `last` is the latest run's, if the ad's own totals include it too."""
    first = ad.time("JobStartDate")
    if first is None or seconds is None or claims.holds_no_slot(ad):
        return None
    stated = _earlier_cpus(ad, held, seconds, last)
    gpus = held.gpus if asked.gpus is None else asked.gpus
    submitted_at, suspended = ad.time("QDate") or 0, ad.number("CumulativeSuspensionTime") or 0
    is_inherited = first < submitted_at  # by a routed job's second copy
    totals = Totals(
        max(first, submitted_at), seconds, stated or held.cpus, gpus, suspended, ad.time("LastSuspensionTime")
    )
    return replace(totals, counts_other_runs=is_inherited, are_cpus_stated=stated is not None)


def _earlier_cpus(ad: Ad, held: claims.Size, seconds: int, last: int) -> int | None:
    """Returns the average size of the earlier runs' slots, if the ad shows it."""
    if not (held.cpus and seconds):
        return None
    # The weighted total has all runs, and is in CPUs unless the site weighs its slots otherwise.
    weighted = ad.number("CumulativeSlotTime")
    if weighted and ad.number("MachineAttrSlotWeight0") == held.cpus:
        return max(round((weighted - last * held.cpus) / seconds), 1)
    # A site may keep the slot before the latest. It says nothing of runs before that, or of a parallel job's others.
    is_one_slot = _runs(ad) == 2 and ad.number("MachineAttrCpus0") == held.cpus
    return (ad.number("MachineAttrCpus1") or None) if is_one_slot else None


def _counted(run: JobReport, ad: Ad, asked: claims.Size, held: claims.Size) -> JobReport:
    """Takes a run that has ended out of the totals, which are to cover only the runs before it."""
    start, end, total = run.facts.started_at, run.facts.ended_at, ad.number("RemoteWallClockTime")
    if _has_shadow(ad) or total is None:
        return run
    if not (start and end):
        return replace(run, totals=None)
    last = ad.number("LastRemoteWallClockTime") or max(end - start, 0)
    stated = total if run.facts.restarts == 0 else ad.number("LastRemoteWallClockTime")
    return replace(run, totals=_totals(ad, asked, held, max(total - last, 0), last), stated_seconds=stated or None)


def _ended(run: JobReport, ad: Ad, state: str, ended_at: int | None) -> JobReport:
    cpu_seconds = float((ad.number("RemoteUserCpu") or 0) + (ad.number("RemoteSysCpu") or 0))
    usage = Usage(
        max_rss_bytes=bounded((ad.number("ResidentSetSize_RAW") or ad.number("ResidentSetSize") or 0) * 1024) or None,
        cpu_seconds=cpu_seconds or None,
    )
    if (ad.number("MaxHosts") or 1) == 1:  # a parallel job's ad has only the figure of one of its nodes
        usage.peak_memory_bytes = usage.max_rss_bytes
    facts = replace(run.facts, ended_at=ended_at, suspended_seconds=_suspended_seconds(run, ad, ended_at))
    has_usage = usage != Usage() and not claims.is_routed(ad)  # a routed job's is that of its copy
    return replace(run, facts=facts, state=state, as_of=ended_at or run.as_of, usage=usage if has_usage else None)


def _suspended_seconds(run: JobReport, ad: Ad, ended_at: int | None) -> int | None:
    """The totals cover all runs, or all that were not evicted. So they are this run's only if it is the first such."""
    start, seconds = run.facts.started_at, ad.number("CumulativeSuspensionTime") or 0
    if not (start and ended_at):
        return None
    if seconds and run.facts.restarts != 0:
        if ad.number("JobStatus") != _COMPLETED or ad.number("NumJobCompletions") != 1:
            return None
        seconds = ad.number("CommittedSuspensionTime") or 0
    seconds += unfinished_suspension(ad.time("LastSuspensionTime"), start, ended_at)
    return seconds if 0 < seconds <= ended_at - start else None


def unfinished_suspension(suspended_at: int | None, start: int, end: int) -> int:
    """HTCondor's totals lack a suspension that lasted until the run's end."""
    return end - suspended_at if suspended_at and start <= suspended_at <= end else 0


def _exited(run: JobReport, ad: Ad) -> JobReport:
    """HTCondor calls a job completed whatever its exit. Only ExitBySignal tells which of two old values is current."""
    facts = run.facts
    if ad.get("ExitBySignal") is True:
        facts.signal = ad.number("ExitSignal")
    elif type(code := ad.get("ExitCode")) is int and abs(code) < 1 << 32:
        facts.exit_code = code
    elif ad.get("IsNoopJob") is True:
        facts.exit_code = 0
    has_failed = ad.get("ExitBySignal") is True or facts.exit_code
    return replace(run, state="FAILED" if has_failed else "UNKNOWN" if facts.exit_code is None else "COMPLETED")


def _epoch(run: JobReport, ad: Ad) -> JobReport:
    """The ad is written before the schedd decides what follows. Where that is open, the run stays COMPLETING."""
    run = _exited(_ended(replace(run, native_state=None), ad, "COMPLETED", ad.time("EpochWriteDate")), ad)
    code, retries = ad.number("VacateReasonCode"), ad.number("JobMaxRetries")
    if "RemoveReason" in ad or code == _VACATED_BY_REMOVAL:
        return removed(run, ad.text("RemoveReason"))
    if code is not None or abs((ad.time("LastVacateTime") or 0) - run.as_of) <= 1 or run.state == "UNKNOWN":
        run.facts.exit_code = None  # it may be from an earlier run
        return replace(run, state="REQUEUED" if code else "COMPLETING")
    is_last = retries is not None and (run.state == "COMPLETED" or (ad.number("NumJobCompletions") or 0) > retries)
    may_go_on = ad.is_expression("OnExitRemove") or ad.is_expression("OnExitHold") or ad.get("OnExitRemove") is False
    return replace(run, state="COMPLETING") if may_go_on and not is_last else run
