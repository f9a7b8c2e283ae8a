"""Parses slurmctld.log. It is free text, so lines that report no change to a job or node are skipped."""

import re
from collections.abc import Iterator

from jobtide.model.observations import JobFacts, JobReport, NodeReport, Observation, Rank, Rejected
from jobtide.parsing.dates import MONTHS
from jobtide.parsing.format import PARSE_ERRORS, Format, Framing, Snapshot
from jobtide.parsing.limits import MAX_RECORD
from jobtide.parsing.log_clock import Stamp
from jobtide.schedulers.slurm import secrets, values

_TIME = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?"
_SYSLOG_TIME = rf"(?i:{'|'.join(MONTHS)}) {{1,2}}\d\d? \d\d:\d\d:\d\d(?:\.\d+)?"
_PROGRAM = r"(?:\S*/)?slurmctld(?:\[\d+\])?: "
# Slurm's own timestamp is preferred, because it says when the line was written and not when it was received.
_LINES = [
    re.compile(rf"{start}(?:slurmctld: )?(.*)")
    for start in (
        rf"[^\[]{{0,200}}(?:\[\d+\]: )?\[({_TIME}|{_SYSLOG_TIME})\] ",
        rf"(?:<\d+>)?({_TIME}|{_SYSLOG_TIME}|\d{{10}}\.\d+) (?:\S+ )?{_PROGRAM}",
        rf"<\d+>1 ({_TIME}) \S+ slurmctld \S+ \S+ (?:-|\[[^\]]*\]) +",  # RFC 5424
        rf"\w{{3}} (\d{{4}}-\d\d-\d\d \d\d:\d\d:\d\d (?:[A-Z]{{3,5}}|[+-]\d+)) (?:\S+ )?{_PROGRAM}",  # short-full
    )
]
_FRACTION = re.compile(r"[.,](\d+)")
_JOB = r"JobI[dD]=(?P<id>\d+)(?:(?P<part>[_+]\d+)\((?P<raw>\d+)\))?(?![\d_+(])" + values.ADDED_KEYS
_JOB_LINES = [
    (re.compile(re.sub(r"\bJOB\b", lambda _: _JOB, pattern)), state)
    for pattern, state in (
        (r"_slurm_rpc_submit_batch_(?:het_|pack_)?job:? JOB (?:InitPrio|usec)", "PENDING"),
        (r"sched: _slurm_rpc_allocate_resources JOB NodeList=(?P<nodes>\S+) (?:\w+=\S*+ ){0,8}?usec", "ALLOCATE"),
        (
            r"sched: Allocate JOB NodeList=(?P<nodes>\S+)"
            r"(?: #CPUs=(?P<cpus>\d+)| Partition=(?P<partition>\S+)| \S++){0,16}",
            "RUNNING",
        ),
        (
            r"(?:sched/)?backfill: (?:_start_job: )?(?:HETJOB: )?Started JOB in (?P<partition>\S+) on (?P<nodes>\S+)",
            "RUNNING",
        ),
        (r"_slurm_rpc_suspend\(suspend\) for (?P<id>\d+) usec", "SUSPENDED"),
        (r"_slurm_rpc_suspend\(resume\) for (?P<id>\d+) usec", "RESUME"),
        (r"_?job_complete: JOB .*?WEXITSTATUS (?P<code>\d+)", "EXIT"),
        (r"_?job_complete: JOB .*?WTERMSIG 126", "CANCELLED"),  # not a signal: srun gave up its allocation
        (r"_?job_complete: JOB .*?WTERMSIG (?P<signal>\d+)", "FAILED"),
        (r"_?job_complete: JOB OOM failure", "OUT_OF_MEMORY"),
        (r"_kill_dependent: Job dependency can't be satisfied, cancelling JOB", "CANCELLED"),
        (r"(?:Time limit exhausted|job_time_limit: inactivity time limit reached) for JOB", "TIMEOUT"),
        (r"\w+: JOB with time_(?:limit|min) \d+ exceeded deadline", "DEADLINE"),
        (r"(?:Killing|requeue job) JOB (?:on (?:failed|DOWN) node|due to failure of node)", "NODE_FAIL"),
        (r"(?:\w+: )?preempted JOB (?:has been (?:killed|requeued)|had to be killed)", "PREEMPTED"),
        (r"Requeuing JOB", "REQUEUE"),
        (r"_slurm_rpc_kill_job: REQUEST_KILL_JOB JOB uid (?P<uid>\d+)?", "KILL"),
    )
]
_NODE_STATE = re.compile(r"(?:update_node|drain_nodes): node (\S+) state set to (\w+)")
_NODE_REASON = re.compile(r"update_node: node (\S+) reason set to: (.*)")
_NODES_LOST = re.compile(r"error: Nodes (\S+) not responding, setting DOWN")
_NODE_ASLEEP = re.compile(r"node (\S+) not resumed by ResumeTimeout")
_NODE_BACK = re.compile(r"[Nn]ode (\S+) returned to service")
HINT = r"JobI[dD]=|[Nn]odes? |_slurm_rpc_suspend"  # each of the lines above has this


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    previous, stamped = None, snapshot.resumed
    for number, line in enumerate(snapshot.text.split("\n")):
        if len(line) > MAX_RECORD:
            yield Rejected("the line is longer than the limit of 1 MiB", number, line[:200])
        if not (match := next(filter(None, (pattern.match(line, 0, MAX_RECORD) for pattern in _LINES)), None)):
            continue
        stamped = True
        try:
            readings = _readings(_FRACTION.sub("", match[1]), snapshot)
            # To resolve the repeated DST hour, assume that the log is in order and a line is read soon after writing.
            recent = [at for at in readings if -60 <= snapshot.captured_at - at < 600]
            previous = min(recent or [at for at in readings if at >= (previous or 0) - 60] or readings)
            fraction = _FRACTION.search(match[1])
            yield from _read(match[2].rstrip(), previous + (float(f".{fraction[1]}") if fraction else 0))
        except PARSE_ERRORS as error:
            yield Rejected(str(error), number, line[:200])
    if not stamped:
        raise ValueError("no line has a time stamp such as [2025-03-01T09:00:00.123]: set LogTimeFormat=iso8601_ms")


def _readings(time: str, snapshot: Snapshot) -> tuple[int, ...]:
    """A time without a year is taken to be in the twelve months before the log was captured or last written."""
    if time[0].isalpha():
        month, day, clock = time.lower().split()
        local = Stamp(f"{MONTHS.index(month) + 1}/{day} {clock}").local(max(snapshot.captured_at - 181 * 86400, 0))
        return snapshot.clock.readings(local.replace(tzinfo=None).isoformat())
    # journalctl prints the zone's abbreviation, which may be ambiguous, but the log was written in the source's zone.
    return snapshot.clock.readings(time[:19] + "Z" * time.endswith("UTC") if time[19:20] == " " else time)


def _read(message: str, at: float) -> Iterator[Observation]:
    for pattern, state in _JOB_LINES:
        if match := pattern.match(message):
            yield from _job(state, match.groupdict(), at)
            return
    if match := _NODE_REASON.match(message):
        yield NodeReport(match[1], at, polled=False, reason=match[2])
    elif match := _NODE_STATE.match(message):
        down = True if match[2].startswith("DOWN") else None
        drain = True if match[2].startswith(("DRAIN", "FAIL")) else None
        if down or drain or match[2] in ("IDLE", "ALLOCATED", "MIXED"):
            down, drain = (down, drain) if down or drain else (False, False)
            yield NodeReport(match[1], at, polled=False, down=down, drain=drain, native_state=match[2])
    elif match := _NODES_LOST.match(message):
        for node in values.hosts(match[1]):
            yield NodeReport(node, at, polled=False, down=True, native_state="DOWN", reason="Not responding")
    elif match := _NODE_ASLEEP.match(message):
        yield NodeReport(match[1], at, polled=False, down=True, native_state="DOWN", reason="ResumeTimeout reached")
    elif match := _NODE_BACK.match(message):
        yield NodeReport(match[1], at, polled=False, down=False)


def _job(what: str, found: dict[str, str | None], at: float) -> Iterator[JobReport]:
    shown, part, second = found["id"] or "", found.get("part") or "", int(at)
    facts = JobFacts(
        display_id=shown + part if part else None,
        array_job_id=shown if part.startswith("_") else None,
        het_job_id=shown if part.startswith("+") else None,
    )
    report = JobReport(found.get("raw") or shown, Rank.LOG, at, facts, what, state_at=second, provisional=True)
    nodes = values.hosts(found.get("nodes"))
    if what in ("PENDING", "REQUEUE", "ALLOCATE"):
        report.state, report.submitted_at, report.requeued = "PENDING", second, what == "REQUEUE"
    if nodes:
        report.state, facts.started_at, facts.nodes = "RUNNING", second, nodes
        facts.partition, facts.cpus = found.get("partition"), values.count(found.get("cpus"))
    elif what == "RESUME":
        report.state = "RUNNING"
    elif what == "KILL":
        # The request may only send a signal, or it may be refused.
        report.state, report.inferred, facts.ended_by = "CANCELLED", True, found.get("uid")
    elif report.state not in ("PENDING", "RUNNING", "SUSPENDED"):
        facts.ended_at = second
        if found.get("code") or found.get("signal"):
            facts.exit_code, facts.signal = values.count(found.get("code")) or 0, values.count(found.get("signal")) or 0
        if what == "EXIT":
            report.state = "FAILED" if facts.exit_code else "COMPLETED"
    report.native_state = report.state
    yield report


_SIGNATURE = re.compile(
    rb"^[^\n]{0,200}?(?:\d\d:\d\d:\d\d|(?<![^\n])\d{10}\.)[^\n]{0,120}?(?:\] |slurmctld\S*: |slurmctld \S+ \S+ - +)"
    rb"(?:slurmctld version|_slurm_rpc_|_?job_complete: |sched(?:/backfill)?: |backfill: |update_node: |drain_nodes: "
    rb"|Recovered |Requeuing Job|Time limit exhausted|error: Nodes )",
    re.MULTILINE,
)
FORMAT = Format("slurmctld", "slurm", _SIGNATURE, parse, Framing.LOG, secrets=secrets.IN_CONTROLLER_LOG)
