"""What Maui's job ids and states mean."""

import re

from jobtide.model.observations import JobFacts, JobReport, Rank

_HOLDS = {"userhold": "JobHeldUser", "deferred": "JobHeldDeferred"}
_HOLDS |= dict.fromkeys(("hold", "batchhold", "systemhold"), "JobHeldAdmin")
_STATES: dict[str, str | None] = {
    **dict.fromkeys(("idle", "notqueued", "staging", "staged", "migrated", "blocked", *_HOLDS), "PENDING"),
    **dict.fromkeys(("starting", "running", "canceling"), "RUNNING"),
    **dict.fromkeys(("removed", "notrun"), "CANCELLED"),
    **dict.fromkeys(("unknown", "lost", "none"), None),
    "suspended": "SUSPENDED",
    "completed": "COMPLETED",
    "vacated": "NODE_FAIL",
    "submiterr": "FAILED",
}
_SERVER = re.compile(r"(?<=[\d\]])\.[A-Za-z].*")


def job_report(name: str, native_state: str, rank: Rank, at: float) -> JobReport:
    """Builds a provisional report, because Maui's submit time is when the job entered its current queue."""
    if native_state.lower() not in _STATES:
        raise ValueError(f"unknown job state {native_state[:20]!r}")
    job_id = _SERVER.sub("", name)
    facts = JobFacts(array_job_id=job_id.partition("[")[0] if job_id.endswith("]") else None)
    state, reason = _STATES[native_state.lower()], _HOLDS.get(native_state.lower())
    return JobReport(job_id, rank, at, facts, state, native_state, reason, provisional=True, indirect=True)
