"""Interprets the job attributes that qstat and the accounting log share."""

import re

from jobtide.changes.job_times import EARLIEST
from jobtide.model.observations import JobFacts, JobReport, Usage
from jobtide.schedulers.pbs import resources, values
from jobtide.schedulers.pbs.values import Attributes

_ID = re.compile(r"(\d{1,20})(\[\d{0,10}\]|-\d{1,10})?(?:[.@]\S*)?", re.A)
_ARRAY_MEMBER = re.compile(r"(\d+)[\[-]")
_STATUS = re.compile(r"-?\d{1,9}")
_OPENPBS = ("exec_vnode", "run_count", "project", "resource_list.select")
# Negative exit statuses are PBS's own, and differ by family.
_TORQUE_ENDINGS = {-10: "OUT_OF_MEMORY", -11: "TIMEOUT", -12: "TIMEOUT"}
_OPENPBS_ENDINGS = {
    -11: "REQUEUED",
    -14: "NODE_FAIL",
    -20: "NODE_FAIL",
    -26: "OUT_OF_MEMORY",
    -27: "OUT_OF_MEMORY",
    -28: "TIMEOUT",
    -29: "TIMEOUT",
}
_SIGNALLED, _TERM = 256, 15
_LAG = 60  # seconds by which the used walltime may fall short without a suspension
WHOLE_NODES = "a job had its nodes to itself, but counts with the CPUs that it asked for until its S record is read"


def short_id(text: str) -> str | None:
    """Returns the id without the server name, as Maui prints it, or None for an array's parent, which never runs."""
    if not (match := _ID.fullmatch(text)):
        raise ValueError(f"cannot read the job id {text[:60]!r}")
    return None if match[2] == "[]" else match[1] + (match[2] or "")


def start_of(job: Attributes, stated: int | None, ended_at: int | None) -> int | None:
    """If a job that has ended has no start, the walltime that it used gives one."""
    if stated and stated >= EARLIEST:
        return stated
    used = values.duration(job.get("resources_used.walltime"))
    return ended_at - used if ended_at and used and used < ended_at else stated


def describe(report: JobReport, job: Attributes, started_at: int | None) -> None:
    """Fills in the job's facts and, if it has started, its allocation."""
    cores = resources.cores_by_host(job["exec_host"]) if started_at and job.get("exec_host") else None
    cpus, project = resources.cpus(job, cores), job.get("project")
    account = job.get("account") or job.get("account_name") or (project != "_pbs_project_default" and project)
    report.facts = JobFacts(
        array_job_id=member[1] if (member := _ARRAY_MEMBER.match(report.job_id)) else None,
        name=job.get("jobname") or job.get("job_name") or None,
        user_name=job.get("user") or job.get("euser") or job.get("job_owner", "").partition("@")[0] or None,
        account=account or None,
        partition=job.get("queue") or None,
        qos=job.get("resource_list.qos") or None,
        reservation=job.get("resvid") or None,
        time_limit_seconds=values.duration(job.get("resource_list.walltime")),
        started_at=started_at,
        nodes=tuple(cores) if cores else None,
        cpus=cpus,
        memory_bytes=resources.memory(job, cpus),
        gpus=resources.gpus(job),
    )
    if (runs := values.count(job.get("run_count") or job.get("start_count"))) is not None:
        report.facts.restarts = max(runs - bool(started_at), 0)
    if started_at:
        report.allocation = resources.allocation(job, report.facts.nodes or (), report.facts.gpus)


def end(report: JobReport, job: Attributes, ended_at: int | None) -> None:
    facts = report.facts
    facts.ended_at = ended_at
    has_failed_to_launch = not facts.started_at and job.get("exit_status", "").startswith("-")
    if not (has_failed_to_launch or (facts.started_at and "exit_status" in job)):
        # Torque gives exit status 0 to a job that was deleted while it waited.
        report.state, facts.nodes = "CANCELLED", facts.nodes if facts.started_at else ()
        return
    facts.nodes = () if has_failed_to_launch else facts.nodes
    if not _STATUS.fullmatch(job["exit_status"]):
        raise ValueError(f"cannot read the exit status {job['exit_status'][:40]!r}")
    facts.exit_code = status = int(job["exit_status"])
    facts.signal = None if status < 0 else status - _SIGNALLED if _SIGNALLED < status < 2 * _SIGNALLED else 0
    report.state = _ending(status, facts, job)
    facts.elapsed_seconds = values.duration(job.get("resources_used.walltime")) if facts.started_at else None
    # The walltime stands still while a job is suspended. It is 0 if the job's node never reported it.
    if facts.started_at and ended_at and facts.elapsed_seconds:
        not_running = ended_at - facts.started_at - facts.elapsed_seconds
        facts.suspended_seconds = not_running if not_running > _LAG else None
    if facts.started_at and "excl" in job.get("resource_list.place", "") and "resource_assigned.ncpus" not in job:
        report.notices = (WHOLE_NODES,)
    cpu_seconds = values.duration(job.get("resources_used.cput"))
    memory = values.size(job.get("resources_used.mem"))  # summed over the job's nodes
    usage = Usage(
        max_rss_bytes=memory,
        peak_memory_bytes=memory,
        max_vm_bytes=values.size(job.get("resources_used.vmem")),
        cpu_seconds=None if cpu_seconds is None else float(cpu_seconds),
    )
    report.usage = usage if usage != Usage() else None


def _ending(status: int, facts: JobFacts, job: Attributes) -> str:
    if status < 0:
        return (_OPENPBS_ENDINGS if any(name in job for name in _OPENPBS) else _TORQUE_ENDINGS).get(status, "FAILED")
    if not facts.signal:
        return "FAILED" if status else "COMPLETED"
    # Maui enforces a time limit by deleting the job.
    used, limit = values.duration(job.get("resources_used.walltime")), facts.time_limit_seconds
    return "TIMEOUT" if used and limit and used >= limit else "CANCELLED" if facts.signal == _TERM else "FAILED"
