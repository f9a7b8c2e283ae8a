"""Turns a job's ad into reports. Many of its values outlive the attempt that they describe."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from math import inf
from pathlib import PurePosixPath
from typing import Any

from msgspec.structs import replace

from jobtide.model.observations import Allocation, Detail, JobFacts, JobReport, Rank, Share, Usage
from jobtide.parsing.clock import checked_time
from jobtide.parsing.format import Snapshot
from jobtide.parsing.limits import MAX_DEVICES, bounded

ATTRIBUTES = (
    *("ClusterId", "ProcId", "GlobalJobId", "QDate", "Owner", "AcctGroup", "JobBatchName", "Cmd", "ServerTime"),
    *("JobStatus", "LastJobStatus", "EnteredCurrentStatus", "HoldReasonCode", "RemoveReason", "VacateReasonCode"),
    *("NumShadowStarts", "NumJobStarts", "JobCurrentStartDate", "LastRemoteWallClockTime", "LastVacateTime"),
    *("CompletionDate", "EpochWriteDate", "EpochAdType", "LastSuspensionTime", "AllowedJobDuration"),
    *("ExitBySignal", "ExitCode", "ExitSignal", "OnExitRemove", "OnExitHold", "JobMaxRetries", "NumJobCompletions"),
    *("RemoteHost", "LastRemoteHost", "AssignedGPUs", "RequestCpus", "RequestMemory", "RequestGPUs"),
    *("CpusProvisioned", "MemoryProvisioned", "RemoteUserCpu", "RemoteSysCpu"),
    *("ResidentSetSize_RAW", "ResidentSetSize", "CumulativeSuspensionTime", "CommittedSuspensionTime"),
)
EXPRESSION = "/Expr("
_IDLE, _RUNNING, _REMOVED, _COMPLETED, _HELD = range(1, 6)
_ACTIVE = {_RUNNING: "RUNNING", 6: "COMPLETING", 7: "SUSPENDED"}
_NAMES = {1: "Idle", 2: "Running", 3: "Removed", 4: "Completed", 5: "Held", 6: "TransferringOutput", 7: "Suspended"}
_NAMES |= {9: "Blocked", 10: "Preparing"}
_HOLDS = {3: "policy", 12: "output transfer", 13: "input transfer", 16: "spooling", 26: "policy"}
_HOLDS |= {34: "over its resources", 46: "time limit", 47: "time limit"}
_VACATED_BY_REMOVAL = 1023
_NOT_IN_NAMES = re.compile(r"[^\w.-]")
MIB = 1 << 20


class Ad:
    """Names ignore case. An expression counts as unknown, because its value depends on the machine and the moment."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = {name.lower(): value for name, value in values.items() if value is not None}

    def __contains__(self, name: str) -> bool:
        return name.lower() in self._values

    def get(self, name: str) -> Any:
        return self._values.get(name.lower())

    def is_expression(self, name: str) -> bool:
        return isinstance(value := self.get(name), str) and value.startswith(EXPRESSION)

    def text(self, name: str) -> str | None:
        value = self._values.get(name.lower())
        return value if value and isinstance(value, str) and not value.startswith(EXPRESSION) else None

    def number(self, name: str) -> int | None:
        value: Any = self._values.get(name.lower())
        return bounded(value) if type(value) in (int, float) and value >= 0 else None

    def time(self, name: str) -> int | None:
        return checked_time(self.number(name) or 0) or None


def hold_reason(code: int | None) -> str:
    """The scheduler's own text is not used, because it can quote a command line."""
    return "JobHeldUser" if code in (1, 15) else "JobHeld" + (f", {_HOLDS[code]}" if code in _HOLDS else "")


def removed(report: JobReport, reason: str | None) -> JobReport:
    """`reason` is the scheduler's text, which names the user or the policy that removed the job."""
    user = re.search(r"\(by user ([^\s@)]+)", reason or "")
    report.facts.ended_by = user[1] if user else None
    return replace(report, state="CANCELLED", reason="removed by a policy" if "expression" in (reason or "") else None)


def gpu_ids(text: str | None) -> tuple[str, ...]:
    if len(names := re.findall(r"[^\s,]+", text or "")) > MAX_DEVICES:
        raise ValueError(f"the job has more than the limit of {MAX_DEVICES:,} GPUs on one machine")
    return tuple(dict.fromkeys(names))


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


def reports(ad: Ad, polled_at: float | None) -> Iterator[JobReport]:
    if (ad.text("EpochAdType") or "EPOCH").upper() != "EPOCH":
        return  # such as the statistics of a file transfer
    cluster, proc, status, submitted_at = *map(ad.number, ("ClusterId", "ProcId", "JobStatus")), ad.time("QDate")
    if cluster is None or proc is None or status is None or submitted_at is None:
        raise ValueError(
            "the ad lacks ClusterId, ProcId, JobStatus or QDate: is it cut short, or are they not selected?"
        )
    if status not in _NAMES:
        raise ValueError(f"job {cluster}.{proc} has the unknown JobStatus {status}")
    rank = Rank.COMPLETION_LOG if "EpochWriteDate" in ad else Rank.ACCOUNTING if is_left(ad) else Rank.POLL
    entered, start = ad.time("EnteredCurrentStatus"), ad.time("JobCurrentStartDate")
    as_of = polled_at or ad.time("ServerTime") or entered or submitted_at
    job = JobReport(
        f"{cluster}.{proc}", rank, as_of, _facts(ad, cluster), None, _NAMES[status], submitted_at=submitted_at
    )
    job.cluster = schedd(ad.text("GlobalJobId"))
    if rank == Rank.COMPLETION_LOG:
        yield _epoch(_run(job, ad), ad)
    elif status in _ACTIVE and not _has_no_shadow_yet(ad):
        run, state = _run(job, ad), _ACTIVE[status]
        yield replace(run, state=state, state_at=ad.time("LastSuspensionTime") if state == "SUSPENDED" else None)
    elif status == _COMPLETED or (status == _REMOVED and ad.number("LastJobStatus") == _COMPLETED):
        # A finished job that was left in the queue has to be removed from it.
        yield _exited(_ended(_run(job, ad), ad, "COMPLETED", ad.time("CompletionDate") or entered), ad)
    elif status == _REMOVED and start and (ad.number("LastJobStatus") or _RUNNING) in _ACTIVE:
        yield removed(_ended(_run(job, ad), ad, "CANCELLED", entered), ad.text("RemoveReason"))
    else:
        if start:
            run = _ended(_run(job, ad), ad, "REQUEUED", _end_of_last_run(ad, start) or entered)
            yield replace(run, native_state=None, rank=Rank.POLL)
        job.facts.restarts = _runs(ad)
        if status == _REMOVED:
            job.facts.nodes, job.facts.ended_at = (), entered
            yield removed(replace(job, as_of=entered or as_of), ad.text("RemoveReason"))
        else:
            reason = hold_reason(ad.number("HoldReasonCode")) if status == _HELD else None
            yield replace(job, state="PENDING", reason=reason)


def _facts(ad: Ad, cluster: int) -> JobFacts:
    memory = ad.number("RequestMemory")
    return JobFacts(
        array_job_id=str(cluster),
        name=ad.text("JobBatchName") or _program(ad.text("Cmd")),
        user_name=ad.text("Owner"),
        account=ad.text("AcctGroup"),
        time_limit_seconds=ad.number("AllowedJobDuration"),
        cpus=ad.number("RequestCpus"),
        memory_bytes=None if memory is None else bounded(memory * MIB),
        # An ad without RequestCpus has only some of its attributes.
        gpus=ad.number("RequestGPUs") if "RequestGPUs" in ad or "RequestCpus" not in ad else 0,
    )


@lru_cache(maxsize=64)
def _program(command: str | None) -> str | None:
    return PurePosixPath(command or "").name or None


def _runs(ad: Ad) -> int | None:
    """NumJobStarts lags, but it is the only count for a job that runs without a shadow."""
    if "JobCurrentStartDate" not in ad:
        return 0 if ad.number("NumShadowStarts") in (None, 0) else None
    return ad.number("NumShadowStarts") or ad.number("NumJobStarts") or None


def _has_no_shadow_yet(ad: Ad) -> bool:
    """The schedd marks a job as running a moment before it notes the start."""
    start, entered = ad.time("JobCurrentStartDate"), ad.time("EnteredCurrentStatus") or 0
    if start is None:
        return "NumJobStarts" in ad and "RemoteHost" not in ad
    return ad.number("LastJobStatus") == _IDLE and start < (_end_of_last_run(ad, start) or 0) <= entered


def _end_of_last_run(ad: Ad, start: int) -> int | None:
    seconds, vacated_at = ad.number("LastRemoteWallClockTime"), ad.time("LastVacateTime") or 0
    return vacated_at if vacated_at > start else None if seconds is None else start + seconds


def _run(job: JobReport, ad: Ad) -> JobReport:
    """Returns a report about the job's latest run."""
    slot, ids, runs = ad.text("RemoteHost") or ad.text("LastRemoteHost"), gpu_ids(ad.text("AssignedGPUs")), _runs(ad)
    node, memory = slot and slot.rpartition("@")[2], ad.number("MemoryProvisioned")
    facts = replace(
        job.facts,
        restarts=runs - 1 if runs else None,
        started_at=ad.time("JobCurrentStartDate"),
        nodes=(node,) if node else None,
        cpus=ad.number("CpusProvisioned") or job.facts.cpus,
        memory_bytes=bounded(memory * MIB) if memory else job.facts.memory_bytes,
        gpus=len(ids) or job.facts.gpus,
    )
    held = Allocation(
        Detail.PER_NODE if ids else Detail.TOTAL, (Share("gpu", None, facts.gpus or 0, node, ids=ids or None),)
    )
    return replace(job, facts=facts, allocation=held if facts.gpus and facts.started_at else None)


def _ended(run: JobReport, ad: Ad, state: str, ended_at: int | None) -> JobReport:
    cpu_seconds = float((ad.number("RemoteUserCpu") or 0) + (ad.number("RemoteSysCpu") or 0))
    usage = Usage(
        max_rss_bytes=bounded((ad.number("ResidentSetSize_RAW") or ad.number("ResidentSetSize") or 0) * 1024) or None,
        cpu_seconds=cpu_seconds or None,
    )
    facts = replace(run.facts, ended_at=ended_at, suspended_seconds=_suspended_seconds(run, ad, ended_at))
    return replace(
        run, facts=facts, state=state, as_of=ended_at or run.as_of, usage=usage if usage != Usage() else None
    )


def _suspended_seconds(run: JobReport, ad: Ad, ended_at: int | None) -> int | None:
    """The totals cover all runs, or all that were not evicted. So they are this run's only if it is the first such."""
    is_first_completed = ad.number("JobStatus") == _COMPLETED and ad.number("NumJobCompletions") == 1
    name = "Cumulative" if run.facts.restarts == 0 else "Committed" if is_first_completed else None
    seconds = name and ad.number(f"{name}SuspensionTime")
    return seconds if seconds and seconds <= (ended_at or 0) - (run.facts.started_at or inf) else None


def _exited(run: JobReport, ad: Ad) -> JobReport:
    """HTCondor calls a job completed whatever its exit. Only ExitBySignal tells which of two old values is current."""
    facts = run.facts
    if ad.get("ExitBySignal") is True:
        facts.signal = ad.number("ExitSignal")
    elif type(code := ad.get("ExitCode")) is int and abs(code) < 1 << 32:
        facts.exit_code = code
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
