"""Parses `qstat -xml`. With `-f` it lists a job under each of its hosts, and has the hosts' states too."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element

from msgspec.structs import astuple

from jobtide.model.observations import JobFacts, JobReport, Observation, Rank, SuspensionMark
from jobtide.parsing import fingerprints
from jobtide.parsing.format import Format, Framing, Snapshot
from jobtide.parsing.records import matching
from jobtide.schedulers.gridengine import documents, drafts, requests, suspension, values
from jobtide.schedulers.gridengine.attempts import IN_ERROR
from jobtide.schedulers.gridengine.requests import Demand, Requests

MAX_TASKS = 1_000_000  # in one poll
_NAMES = ("JB_name", "full_job_name", "JB_owner", "JB_project", "queue_name", "hard_req_queue")
_TIMES = ("JB_submission_time", "JAT_submission_time", "JAT_start_time")
_TEXTS = {*_NAMES, *_TIMES, "state", "slots", "granted_pe", "master"}
# The default is what a consumable costs a job that does not ask for it.
_SCOPES = {"hard_request": "global", "def_hard_request": "global"}
_SCOPES |= {"master_hard_request": "master", "slave_hard_request": "slave"}
_SPAN = re.compile(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?")
_CAUSES = {"s": "s", "S": "S", "T": "T", "P": "T", "N": "T"}  # the last two are Univa's preemptions


class _Row(NamedTuple):
    texts: dict[str, str]
    requests: Requests
    queue: str | None  # the queue and host that it is listed under

    @property
    def place(self) -> str:
        return self.queue or self.texts.get("queue_name", "")

    @property
    def host(self) -> str:
        return self.place.partition("@")[2]

    @property
    def slots(self) -> int:
        return values.count(self.texts.get("slots") or "1")


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    document, jobs = documents.root(snapshot, "job_info"), defaultdict[str, list[_Row]](list)
    queues = list(document.iter("Queue-List"))
    listed = [(job, queue.findtext("name")) for queue in queues for job in queue.iterfind("job_list")]
    for job, queue in [*listed, *((job, None) for job in document.iterfind("*/job_list"))]:
        texts = {each.tag: (each.text or "").strip() for each in reversed(job) if each.tag in _TEXTS}
        asked = (
            (_SCOPES[each.tag], each.get("name", "").lower(), (each.text or "").strip())
            for each in job
            if each.tag in _SCOPES
        )
        row = _Row(texts, requests.collect(asked, snapshot.gpu_resource), queue)
        for job_id in _ids(job, MAX_TASKS - len(jobs)):
            jobs[job_id].append(row)
    yield from _nodes(queues, jobs, snapshot)
    yield from fingerprints.listing(((repr(job).encode(), job) for job in jobs.items()), _reports, snapshot)


def _ids(job: Element, room: int) -> list[str]:
    """The waiting tasks of an array may share one row."""
    number, tasks = (job.findtext("JB_job_number") or "").strip(), (job.findtext("tasks") or "").strip()
    spans = [range(int(first), int(last or first) + 1, int(step or 1)) for first, last, step in _SPAN.findall(tasks)]
    if sum(map(len, spans)) > room:
        raise ValueError(f"the poll has more than the limit of {MAX_TASKS:,} jobs and tasks")
    return [values.job_id(number, str(task)) for span in spans for task in span] or [values.job_id(number, None)]


def _reports(job: tuple[str, list[_Row]], snapshot: Snapshot) -> Iterator[JobReport]:
    job_id, rows = job
    first = next((row for row in rows if row.texts.get("master") == "MASTER"), rows[0])
    texts, letters = first.texts, first.texts.get("state", "")
    if "z" in letters or "f" in letters:
        return  # it has ended, in a way that is not shown
    state, at = _state(letters), snapshot.as_of
    is_waiting = state == "PENDING"
    submitted = texts.get("JB_submission_time") or texts.get("JAT_submission_time", "")
    local = (submitted if is_waiting else texts.get("JAT_start_time", "")).partition(".")[0]
    time = snapshot.clock.latest(local, at)
    name = texts.get("full_job_name") or texts.get("JB_name", "")
    facts = JobFacts(
        array_job_id=job_id.partition(".")[0] if "." in job_id else None,
        name=name.replace("%lt;", "<") or None,  # qstat misspells it
        user_name=texts.get("JB_owner"),
        account=texts.get("JB_project") or None,
        partition=(first.place or texts.get("hard_req_queue", "")).partition("@")[0] or None,
        started_at=None if is_waiting else time,
    )
    report = JobReport(job_id, Rank.POLL, at, facts, state, letters, provisional=not (is_waiting and time))
    report.requeued, report.dst_ambiguous = "R" in letters, len(snapshot.clock.readings(local)) > 1
    demand = _demand(rows, snapshot, is_granted=not is_waiting)
    if is_waiting:
        report.submitted_at = report.queued_at = time
        report.reason = IN_ERROR if "E" in letters else "JobHeld" if "h" in letters else None
    else:
        facts.nodes = demand.hosts or None
    if state == "SUSPENDED":
        causes = "".join(_CAUSES.get(letter, "") for letter in letters)
        report.suspension_marks = (SuspensionMark(at, suspension.POLL, causes),)
    yield drafts.sized(report, demand)


def _state(letters: str) -> str:
    """A hold does not stop a running job. A job that is being sent to its host may still fail to start."""
    if not re.fullmatch(r"[dEhmrRsStTqwxPN]+", letters):
        raise ValueError(f"unknown job state {letters[:20]!r}")
    if not _CAUSES.keys().isdisjoint(letters) and set(letters).isdisjoint("qt"):
        return "SUSPENDED"
    return "PENDING" if set(letters).isdisjoint("rmx") else "RUNNING"


def _demand(rows: list[_Row], snapshot: Snapshot, *, is_granted: bool) -> Demand:
    """With `-f` a job has a row for each queue on each host, with `-g t` for each slot, and otherwise only one."""
    texts = rows[0].texts
    master = next((row.host for row in rows if row.texts.get("master") == "MASTER"), None)
    slots = Counter[str]()
    for row in rows:
        slots[row.host] += row.slots
    granted = values.count(texts.get("granted_pe") or "0")
    if master and slots.total() == granted + 1 > 1:
        slots[master] -= 1  # under this parallel environment, the job's script takes no slot
    has_all_hosts = rows[0].queue or master or slots.total() == 1
    if not has_all_hosts:
        master = rows[0].host
    asked = None
    if "full_job_name" in texts or rows[0].requests:  # only `-r` shows them
        asked = rows[0].requests
    total = max(slots.total(), granted) if is_granted else slots.total()
    hosts = tuple(filter(None, slots))
    is_placed = is_granted and has_all_hosts and "" not in slots and total == slots.total()
    return Demand(asked, total, snapshot.gpu_resource, is_granted, dict(+slots) if is_placed else {}, hosts, master)


def _nodes(queues: list[Element], jobs: dict[str, list[_Row]], snapshot: Snapshot) -> Iterator[Observation]:
    """`-F` shows the GPUs that are free, so those of the listed jobs are added. That needs the jobs of all users."""
    states, used = defaultdict[str, dict[str, tuple[str, int]]](dict), Counter[str]()
    free, demands = defaultdict[str, dict[str, float]](dict), defaultdict[str, list[Demand]](list)
    for queue in queues:
        name, _, host = (queue.findtext("name") or "").partition("@")
        states[host][name] = queue.findtext("state") or "", values.count(queue.findtext("slots_total") or "0")
        used[host] += values.count(queue.findtext("slots_used") or "0")
        for each in queue.iterfind("resource[@type='hc']"):
            resource, number = each.get("name", "").lower(), values.amount((each.text or "").strip())
            is_chosen = requests.gpu_name([resource], snapshot.gpu_resource, {})
            if number is not None and (is_chosen or requests.is_like_gpu(resource)):
                free[host][resource] = number
    for rows in (rows for rows in jobs.values() if rows[0].queue and any(row.host in free for row in rows)):
        demand = _demand(rows, snapshot, is_granted=True)
        for host in demand.hosts:
            demands[host].append(demand)
    for host, own in states.items():
        report = documents.node_report(host, own, snapshot)
        listed = sum(each.slots_by_host.get(host, 0) for each in demands[host] if each.requests is not None)
        if host in free and listed == used[host]:
            report = drafts.HostDraft(*astuple(report))
            report.free, report.demands, report.gpu_resource = free[host], demands[host], snapshot.gpu_resource
        yield report


FORMAT = Format(
    "qstat-xml",
    "gridengine",
    re.compile(rb"<job_info[ >]"),
    parse,
    Framing.LISTING,
    documents.ends_with("job_info"),
    records=matching(rb"<job_list[ >](?:[^<]++|<(?!/?job_list))*+</job_list>"),
)
