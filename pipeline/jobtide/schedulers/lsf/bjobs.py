"""Parses `bjobs -json`, with any fields that include the id and the state."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime

from jobtide.model.observations import JobFacts, JobReport, Observation, Rank, Share, Usage
from jobtide.parsing import fingerprints
from jobtide.parsing.dates import MONTHS
from jobtide.parsing.format import Format, Framing, Snapshot
from jobtide.parsing.limits import MAX_DEVICES, bounded
from jobtide.schedulers.lsf import job, requests, secrets
from jobtide.schedulers.lsf.replies import Record, records_of

FIELDS = (
    "jobid jobindex job_name command user queue proj_name stat exit_code exit_reason exec_host nalloc_slot nreq_slot"
    " submit_time start_time finish_time run_time runtimelimit cpu_used max_mem effective_resreq gpu_num gpu_alloc"
    " forward_cluster"
)
_STATES = {"PEND": "PENDING", "PSUSP": "PENDING", "WAIT": "PENDING", "PROV": "CONFIGURING", "RUN": "RUNNING"}
_STATES |= {"SSUSP": "SUSPENDED", "USUSP": "SUSPENDED", "DONE": "COMPLETED", "EXIT": "FAILED"}
_OUT_OF_REACH = ("UNKWN", "ZOMBI")
_CLOCKS = ("RUN_TIME", "TIME_LEFT", "PEND_TIME", "FINISH_TIME")
_VOLATILE = {*_CLOCKS, "CPU_USED", "MAX_MEM", "MEM", "AVG_MEM", "SWAP", "PIDS"}
_MINUTE = 60
_POLL_LAG = 300  # seconds by which a running job's RUN_TIME may be behind
_TIME = re.compile(rf"({'|'.join(MONTHS)}) +(\d\d?) +(\d\d:\d\d)(:\d\d)?(?: +(\d{{4}}))?(?: +[a-z])?")


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    found = (record for record in records_of(snapshot) if "ERROR" not in record)  # it names a job that does not exist
    records = ((repr([item for item in each.items() if item[0] not in _VOLATILE]).encode(), each) for each in found)
    return fingerprints.listing(records, _reports, snapshot)


def _reports(record: Record, snapshot: Snapshot) -> Iterator[JobReport]:
    status, name = record.get("STAT", ""), record.get("JOB_NAME", "")
    if not record.get("JOBID", "").isdecimal() or status not in (*_STATES, *_OUT_OF_REACH):
        raise ValueError(
            f"job {record.get('JOBID', '')[:20]} lacks JOBID or STAT, or has the unknown state {status[:20]!r}"
        )
    index = record.get("JOBINDEX") or (found[1] if (found := re.search(r"\[(\d+)\]$", name)) else "0")
    job_id = job.job_id(int(record["JOBID"]), int(index))
    # A job without a name is shown under its command line.
    is_command = bool(name) and record.get("COMMAND", "").startswith(name.rstrip("*"))
    facts = JobFacts(array_job_id=job.array_id(job_id), name=None if is_command else job.without_indices(name))
    facts.user_name, facts.partition, facts.account = (
        record.get(key) or None for key in ("USER", "QUEUE", "PROJ_NAME")
    )
    facts.time_limit_seconds = _seconds(record.get("RUNTIMELIMIT"), 60)
    report = JobReport(job_id, Rank.POLL, snapshot.as_of, facts, _STATES.get(status), status)
    report.submitted_at, is_exact = _time(record.get("SUBMIT_TIME"), report, snapshot)
    # Times to the minute give way to those of the logs.
    report.provisional, report.indirect = not is_exact, not is_exact
    if report.state == "PENDING":
        report.reason = "JobHeldUser" if status == "PSUSP" else None
        facts.cpus, facts.gpus = _count(record.get("NREQ_SLOT")), _count(record.get("GPU_NUM"))
        facts.memory_bytes = requests.memory_before_start(record.get("COMBINED_RESREQ", ""), facts.cpus)
    else:
        _describe_run(report, record, snapshot)
    if status in ("DONE", "EXIT"):
        _describe_end(report, record, snapshot)
    yield report


def _describe_run(report: JobReport, record: Record, snapshot: Snapshot) -> None:
    facts = report.facts
    facts.started_at = _time(record.get("START_TIME"), report, snapshot)[0]
    allocated = job.slots_by_host(record.get("ALLOC_SLOT", "").split(":"))
    if slots := job.slots_by_host(record.get("EXEC_HOST", "").split(":")):
        job.place(report, slots, record.get("EFFECTIVE_RESREQ"), allocated)
    facts.cpus = _count(record.get("NALLOC_SLOT") or record.get("SLOTS")) or facts.cpus
    shares = []
    for host, _, listed in (part.rpartition(":") for part in record.get("GPU_ALLOC", "").split(";") if part):
        # The ids are repeated for each task.
        if len(indices := tuple(sorted({bounded(int(each)) for each in listed.split(",")}))) > MAX_DEVICES:
            raise ValueError(f"the job has more than the limit of {MAX_DEVICES:,} GPUs on one host")
        shares.append(Share("gpu", None, len(indices), host, indices))
    if not shares and (count := _count(record.get("GPU_NUM"))) and not report.allocation and facts.started_at:
        shares = [Share("gpu", None, count, next(iter(slots)) if len(slots) == 1 else None)]
    if shares:
        job.give_gpus(report, shares)
    if record.get("FORWARD_CLUSTER") != "":  # without the field, a leased host looks the same
        job.forward(report)
    if facts.started_at and snapshot.at and report.state in ("RUNNING", "SUSPENDED"):
        run_time = _seconds(record.get("RUN_TIME"), 1)
        _fit_to_run_time(report, run_time, snapshot)
        facts.suspended_seconds = job.time_not_running(snapshot.at - facts.started_at, run_time, _POLL_LAG)


def _describe_end(report: JobReport, record: Record, snapshot: Snapshot) -> None:
    """A running job has a FINISH_TIME too, which is a forecast."""
    facts, is_done = report.facts, report.native_state == "DONE"
    facts.ended_at, is_exact = _time(record.get("FINISH_TIME"), report, snapshot)
    run_time = _seconds(record.get("RUN_TIME"), 1)
    _fit_to_run_time(report, run_time, snapshot)
    if facts.started_at and facts.ended_at and run_time is not None:
        if run_time and not is_exact and abs(facts.started_at + run_time - facts.ended_at) < _MINUTE:
            facts.ended_at = facts.started_at + run_time
        facts.suspended_seconds = job.time_not_running(facts.ended_at - facts.started_at, run_time or None)
    reason = re.match(r"TERM_\w+", record.get("EXIT_REASON", ""))
    job.end(report, reason and reason[0], is_done=is_done, has_run=bool(facts.started_at) or "START_TIME" not in record)
    facts.exit_code = 0 if is_done else _count(record.get("EXIT_CODE")) if facts.started_at else None
    peak = re.fullmatch(r"([\d.]+) ?([KMGT])(?:bytes)?", record.get("MAX_MEM", ""))
    cpu_seconds = _seconds(record.get("CPU_USED"), 1)
    usage = Usage(max_rss_bytes=peak and bounded(float(peak[1]) * 1024 ** " KMGT".index(peak[2])))
    usage.peak_memory_bytes = usage.max_rss_bytes
    usage.cpu_seconds = float(cpu_seconds) if cpu_seconds else None
    report.usage = usage if usage != Usage() else None


def _fit_to_run_time(report: JobReport, run_time: int | None, snapshot: Snapshot) -> None:
    if report.dst_ambiguous:
        facts = report.facts
        times = report.submitted_at, facts.started_at, facts.ended_at
        report.submitted_at, facts.started_at, facts.ended_at = snapshot.clock.refit(times, run_time, report.as_of)


def _time(text: str | None, report: JobReport, snapshot: Snapshot) -> tuple[int | None, bool]:
    """Returns the time, and whether it has seconds. A missing year is the latest in which that day has already come."""
    if not text:
        return None, False
    if not (found := _TIME.fullmatch(text.lower())):
        raise ValueError(f"cannot read the time {text[:40]!r}: expected one such as Jan  7 09:59, in English")
    day = f"{MONTHS.index(found[1]) + 1:02}-{int(found[2]):02}"
    latest = datetime.fromtimestamp(report.as_of + 86400, UTC)
    local = f"{found[5] or latest.year - (day > f'{latest:%m-%d}')}-{day}T{found[3]}{found[4] or ':00'}"
    report.dst_ambiguous |= len(snapshot.clock.readings(local)) > 1
    return snapshot.clock.latest(local, report.as_of), bool(found[4])


def _seconds(text: str | None, unit: int) -> int | None:
    """Reads `00:10:00`, `34 second(s)`, or a number of `unit` such as `10.0/host`."""
    if found := re.match(r"(\d+):(\d\d):(\d\d)", text or ""):
        return bounded(int(found[1]) * 3600 + int(found[2]) * 60 + int(found[3]))
    found = re.match(r"(\d+(?:\.\d+)?)( second)?", text or "")
    return bounded(float(found[1]) * (1 if found[2] else unit)) if found else None


def _count(text: str | None) -> int | None:
    return bounded(int(text)) if text and text.isdecimal() else None


FORMAT = Format("bjobs-json", "lsf", re.compile(rb'"COMMAND": ?"bjobs"'), parse, Framing.JSON, secrets=secrets.in_bjobs)
