"""Builds a job's timeline. The main steps come from the best known facts, so accounting data alone is enough."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import pairwise
from signal import Signals
from typing import Any, NamedTuple

from jobtide.analysis.result import Result
from jobtide.analysis.story import AttemptHistory, Story, gather, separate_jobs
from jobtide.gpus import gpu_notes
from jobtide.lake.layout import Lake
from jobtide.model.faults import sentence
from jobtide.model.observations import Rank
from jobtide.model.states import INELIGIBLE_REASONS, KILLED_BY_OUTAGE, ORDINARY_REASONS, kind_of_wait
from jobtide.queries.scope import Fetch, Row, grouped
from jobtide.schedulers.dialect import Dialect
from jobtide.schedulers.folders import BY_NAME
from jobtide.wording import counted, duration, ranges, size, some, stamp

COLUMNS = [
    "occurred_at",
    "cluster",
    "job_id",
    "display_id",
    "attempt",
    "step",
    "state",
    "detail",
    "inferred",
    "run_key",
]
_CHANGEABLE = ("reason", "name", "partition", "qos", "time_limit_seconds", "nodes", "display_id")
_BILLED = ("to_state", "started_at", "ended_at", "cpus", "gpus", "partition", "qos")
_ALIVE = ("PENDING", "CONFIGURING", "RUNNING", "SUSPENDED")
_LAST_SIGNAL = 64


class Step(NamedTuple):
    occurred_at: datetime
    step: str
    state: str | None
    detail: str
    inferred: bool = False


def told(fetch: Fetch, attempts: list[Row], lake: Lake) -> Result:
    count = len(separate_jobs(attempts))
    notes = [f"{count} different jobs have had this id, and all are shown"] * (count > 1)
    return Result(COLUMNS, timeline(gather(fetch, attempts, lake)), notes)


def timeline(story: Story) -> list[Row]:
    rows = [
        {name: (history.job | step._asdict())[name] for name in COLUMNS}
        for history in story.attempts
        for step in _steps(history, story)
    ]
    return sorted(rows, key=lambda row: row["occurred_at"])


def summary(attempts: list[Row]) -> list[Row]:
    """Returns a row for each state in which an array's tasks last were."""
    last = {each["job_id"]: each for each in attempts}.values()
    rows = []
    for state, own in grouped(last, "state").items():
        runs = sorted(each["run_seconds"] for each in own if each["run_seconds"] is not None)
        ran = runs and " to ".join(dict.fromkeys(map(duration, (runs[0], runs[-1]))))
        tasks, names = sum(each["task_count"] or 1 for each in own), [each["display_id"] for each in own]
        rows.append({"state": state, "tasks": tasks, "ran": ran or None, "which": some(names, 5)})
    return sorted(rows, key=lambda row: (row["state"] == "COMPLETED", row["state"]))


def why(job: Row, events: list[Row]) -> str | None:
    """A job that has ended may keep the last reason for which it waited, and that is not the cause of its end."""
    reason: str | None = job["reason"]
    if job["ongoing"] or not reason:
        return reason
    waited_for = {event["reason"] for event in events if event["to_state"] == "PENDING"}
    if reason not in waited_for and not reason.startswith((*INELIGIBLE_REASONS, *ORDINARY_REASONS)):
        return reason
    return None if job["ran"] else f"it was waiting for {reason}"


def exit_status(job: Row) -> str | None:
    """Slurm gives a job that ran out of memory the code 0 and a number such as 125, which is no signal."""
    number = job.get("signal")
    if number and number <= _LAST_SIGNAL:
        return f"signal {number}"
    return None if job["exit_code"] is None or (number and not job["exit_code"]) else str(job["exit_code"])


def _steps(history: AttemptHistory, story: Story) -> Iterator[Step]:
    """Yields the steps in the order used for steps that happen in the same second."""
    job = history.job
    is_resized = any(
        (each.job["state"], each.job["job_id"], each.job["ended_at"])
        == ("RESIZING", job["job_id"], job["submitted_at"])
        for each in story.attempts
        if each is not history
    )
    submission = _submission(history)
    yield submission._replace(step="resized", state="RUNNING") if is_resized else submission
    changes = list(_changes(history))
    yield from (step for step in changes if step.state == "PENDING")
    if job["started_at"]:
        wait = job["started_at"] - job["queued_at"]
        waited = job["submitted_at"] and not is_resized and f"after waiting {duration(wait.total_seconds())}"
        was_blocked = waited and (job["eligible_at"] or job["queued_at"]) > job["queued_at"]
        eligible = was_blocked and f"{duration(job['eligible_wait_seconds'])} of that eligible"
        where = job["nodes"] and f"on {some(job['nodes'])}"
        yield Step(job["started_at"], "started", "RUNNING", _join(where, waited, eligible))
    for share in history.gpus:
        yield Step(share["allocated_at"] or job["queued_at"], "allocated", None, _devices(share))
    yield from (step for step in changes if step.state != "PENDING")
    yield from _transfers(history)
    yield from _corrections(history)
    yield from map(_profile, history.profiles)
    yield from _outages_and_gaps(history, story)
    yield from (_fault(fault, job) for fault in history.faults)
    yield from (Step(job["counted_until"], step, None, text) for step, text in story.outlooks.get(job["run_key"], ()))
    yield _ending(job, history.events)
    for share in history.gpus:
        if share["released_at"]:
            hours = share["gpu_hours"] is not None and f"{share['gpu_hours']:.4f} GPU-hours"
            guessed = job["ended_at"] is None or share["inferred"]
            yield Step(share["released_at"], "released", None, _join(_devices(share), hours), guessed)
    if usage := _usage(job):
        yield Step(job["counted_until"], "usage", None, usage)
    yield from (Step(job["counted_until"], "GPU use", None, gpu_notes.sentence(use)) for use in history.gpu_use)


def _submission(history: AttemptHistory) -> Step:
    job = history.job
    first = next((event for event in history.events if event["to_state"] == "PENDING"), {})
    asked = job | {name: first[name] for name in ("name", "partition", "time_limit_seconds") if first.get(name)}
    submitted_under = next((event["account"] for event in history.events if event["account"]), None)
    ids = BY_NAME.get(job["scheduler"], Dialect()).ids
    tasks = max((ids.task_count(event["display_id"]) or 1 for event in history.events), default=1)
    detail = _join(
        asked["name"] and f'"{asked["name"]}"',
        job["user_name"] and f"by {job['user_name']}",
        tasks > 1 and f"{tasks} tasks waiting",
        submitted_under and f"account {submitted_under}",
        asked["partition"] and f"partition {asked['partition']}",
        job["cpus"] and counted(job["cpus"], "CPU"),
        job["memory_bytes"] and size(job["memory_bytes"]),
        job["gpus"] and counted(job["gpus"], "GPU"),
        asked["time_limit_seconds"] and f"limit {duration(asked['time_limit_seconds'])}",
        first.get("reason") and f"waiting for {first['reason']}",
    )
    if job["submitted_at"] is None:
        return Step(job["queued_at"], "first seen", None, _join(detail, "submit time unknown"))
    return Step(job["queued_at"], "queued again" if job["attempt"] else "submitted", "PENDING", detail)


def _changes(history: AttemptHistory) -> Iterator[Step]:
    """Yields the changes between submission and end, which only a poll or a log can show."""
    before: Row = {}
    for event in history.events:
        at, state = event["occurred_at"], event["to_state"]
        if state not in _ALIVE or at > history.job["counted_until"]:
            continue
        if state != before.get("to_state"):
            if state == "SUSPENDED":
                yield Step(at, "suspended", state, event["reason"] or "")
            elif before.get("to_state") == "SUSPENDED":
                yield Step(at, "resumed", state, "")
            elif state == "RUNNING" and not history.job["started_at"]:
                yield Step(at, "seen running", state, "start time unknown")
        elif names := [name for name in _CHANGEABLE if _has_changed(name, before, event)]:
            detail = _join(*(f"{name} {_shown(before[name])} -> {_shown(event[name])}" for name in names))
            yield Step(at, "changed", state, detail)
        before = event


def _has_changed(name: str, before: Row, event: Row) -> bool:
    """A value that merely became known is not a change. The exception is the reason, which may have been empty."""
    if name == "reason" and event["to_state"] == "PENDING":
        return kind_of_wait(before[name]) != kind_of_wait(event[name])
    return name in (event["changed"] or ()) and bool(before[name] or name == "reason")


def _transfers(history: AttemptHistory) -> Iterator[Step]:
    """Yields the moves to another account. They can happen in any state, even after the job has ended."""
    for before, event in pairwise(event for event in history.events if event["account"]):
        if before["account"] != event["account"]:
            detail = f"account {before['account']} -> {event['account']}"
            yield Step(event["learnt_at"], "changed", event["to_state"], detail)


def _corrections(history: AttemptHistory) -> Iterator[Step]:
    """Yields what a later record of accounting has changed in an earlier one."""
    for before, event in pairwise(each for each in history.events if each["authority"] == Rank.ACCOUNTING):
        if names := [name for name in _BILLED if before[name] not in (None, event[name])]:
            details = (f"{name.removeprefix('to_')} {_shown(before[name])} -> {_shown(event[name])}" for name in names)
            yield Step(event["learnt_at"], "corrected", event["to_state"], _join(*details))


def _ending(job: Row, events: list[Row]) -> Step:
    at, state = job["counted_until"], job["state"]
    if job["ongoing"]:
        return Step(at, "last news", state, _join("not ended", job["reason"]))
    if job["ended_at"] is None:
        then = {"UNKNOWN": "then no longer listed", "REQUEUED": "then requeued"}.get(state, "then no more updates")
        detail = _join(then, "no source reported when" if state == "REQUEUED" else "no source reported its end")
        return Step(at, "last seen", state, detail, True)
    detail = _join(
        f"ran {duration(job['run_seconds'])}"
        if job["run_seconds"] is not None
        else job["ran"] is False and "never ran",
        job["suspended_seconds"] and f"suspended for {duration(job['suspended_seconds'])}",
        job["ended_by"] and f"cancelled by {job['ended_by']}",
        _exit(job),
        why(job, events),
    )
    return Step(at, "ended", state, detail, job["inferred"])


def _usage(job: Row) -> str:
    offered = (job["cpus"] or 0) * (job["run_seconds"] or 0)
    used, peak, of_one_task = job["cpu_seconds"], job["peak_memory_bytes"], job["max_rss_bytes"]
    gpu_percent, gpu_memory = job["peak_gpu_util_percent"], job["peak_gpu_memory_bytes"]
    return _join(
        used is not None
        and f"CPU time {duration(used) if used >= 60 else f'{used:.3g} s'}"
        + (f" ({used / offered:.0%} of its CPUs)" if offered else ""),
        peak is not None and f"peak memory {size(peak)}" + _share(peak, job["memory_bytes"], "of its memory"),
        peak is None and of_one_task is not None and f"peak memory {size(of_one_task)} in its largest task",
        job["gpus"] != 0 and gpu_percent is not None and f"peak GPU utilization {gpu_percent}% (not an average)",
        job["gpus"] != 0 and gpu_memory is not None and f"peak GPU memory {size(gpu_memory)}",
        job["disk_read_bytes"] and f"read {size(job['disk_read_bytes'])}",
        job["disk_write_bytes"] and f"wrote {size(job['disk_write_bytes'])}",
        job["energy_joules"] and f"energy {job['energy_joules'] / 3.6e6:.3g} kWh",
    )


def _share(part: int, whole: int | None, of_what: str) -> str:
    return f" ({part / whole:.0%} {of_what})" if whole else ""


def _profile(profile: Row) -> Step:
    guessed = profile["job_link"] != "given"
    detail = _join(
        profile["program"],
        counted(profile["threads"], "thread"),
        f"slowest {profile['max_seconds']:g} s",
        profile["load_balance"] is not None and f"load balance {profile['load_balance']:.2f}",
        f"profile {profile['profile_key']}",
        guessed and "linked by host and time",
    )
    return Step(profile["occurred_at"], "profiled", None, detail, guessed)


def _fault(fault: Row, job: Row) -> Step:
    """It has no text from the log, because on a shared node that may be another user's."""
    at = min(max(fault["struck_at"], job["started_at"]), job["counted_until"])
    detail = sentence(fault["description"], fault["cause"], fault["node"], fault["gpu_index"], fault["pci_address"])
    if fault["is_fatal"]:
        ending = "was requeued" if job["state"] == "REQUEUED" else "failed"
        before = max((job["counted_until"] - fault["struck_at"]).total_seconds(), 0)
        detail += f" {duration(before)} before this job {ending}"
    if fault["link"] == "node" and (fault["cause"] == "user" or fault["pci_address"]):
        detail += "; the log does not show whether that concerns this job"
    elif fault["cause"] == "user" and fault["advice"]:
        detail += f". {fault['advice']}"
    return Step(at, "fault", None, detail, fault["link"] == "node")


def _outages_and_gaps(history: AttemptHistory, story: Story) -> Iterator[Step]:
    job, job_end = history.job, history.job["counted_until"]
    fatal, noticed_within = KILLED_BY_OUTAGE.get(job["state"], ((), 0))
    for outage in story.outages:
        own = outage["cluster"] == job["cluster"] and outage["node"] in (job["nodes"] or ())
        until = job_end + timedelta(seconds=noticed_within if outage["state"] in fatal else 0)
        if own and job["started_at"] and job["started_at"] <= outage["began_at"] <= until:
            reasons = ", then ".join(outage["reasons"] or ())
            yield Step(outage["began_at"], "node", None, _join(f"{outage['node']} {outage['state']}", reasons))
    sources = {event["source"] for event in history.events}
    for gap in story.gaps:
        overlaps = gap["began_at"] <= job_end and (gap["ended_at"] or job_end) > job["queued_at"]
        if overlaps and gap["cluster"] == job["cluster"] and gap["source"] in sources:
            end = f"until {stamp(gap['ended_at'])}" if gap["ended_at"] else "since then"
            detail = f"no data from source {gap['source']} {end}"
            yield Step(max(gap["began_at"], job["queued_at"]), "gap", None, detail)


def _devices(share: Row) -> str:
    kind = f"{share['gres_type']} GPU" if share["gres_type"] else "GPU"
    where = f" on {share['node']}" if share["node"] else " over its nodes"
    which = ranges(share["indices"]) if share["indices"] else ",".join(share["ids"] or ())
    return counted(share["quantity"], kind) + where + (f" [{which}]" if which else "")


def _shown(value: Any) -> str:
    if isinstance(value, datetime):
        return stamp(value)
    return some(value) if isinstance(value, list) else "none" if value is None else str(value)


def _join(*parts: object) -> str:
    return ", ".join(part for part in parts if part and isinstance(part, str))


def _exit(job: Row) -> str | None:
    """Describes how the job exited. If there is a signal, Slurm's exit code 0 does not mean success."""
    code = f"exit code {job['exit_code']}" if job["ran"] and job["exit_code"] is not None else None
    if not (number := job["signal"]):
        return code
    if number > _LAST_SIGNAL:
        return code if job["exit_code"] else None
    name = f" ({Signals(number).name})" if number in set(Signals) else ""
    return f"killed by signal {number}{name}" + (f", {code}" if code and job["exit_code"] else "")
