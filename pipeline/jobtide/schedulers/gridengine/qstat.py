"""Parses `qstat -xml`. With `-f` it lists a job under each of its hosts, and has the hosts' states too."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element

from jobtide.model.observations import JobFacts, JobReport, Observation, Rank
from jobtide.parsing import fingerprints
from jobtide.parsing.format import Format, Framing, Snapshot
from jobtide.parsing.records import matching
from jobtide.schedulers.gridengine import documents, requests
from jobtide.schedulers.gridengine.attempts import IN_ERROR

MAX_TASKS = 1_000_000  # in one poll
_NAMES = ("JB_name", "full_job_name", "JB_owner", "JB_project", "queue_name", "hard_req_queue")
_TEXTS = {*_NAMES, "state", "JB_submission_time", "JAT_start_time", "slots", "granted_pe"}
_SPAN = re.compile(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?")


class _Row(NamedTuple):
    texts: dict[str, str]
    requests: dict[str, str]
    queue: str | None  # the queue and host that it is listed under


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    document, jobs = documents.root(snapshot, "job_info"), defaultdict[str, list[_Row]](list)
    queues = list(document.iter("Queue-List"))
    listed = [(job, queue.findtext("name")) for queue in queues for job in queue.iterfind("job_list")]
    for job, queue in [*listed, *((job, None) for job in document.iterfind("*/job_list"))]:
        texts = {each.tag: (each.text or "").strip() for each in reversed(job) if each.tag in _TEXTS}
        asked = {each.get("name", "").lower(): (each.text or "").strip() for each in job.iterfind("hard_request")}
        if job.findtext("master") != "MASTER" or not job.findtext("granted_pe"):
            for job_id in _ids(job, MAX_TASKS - len(jobs)):
                jobs[job_id].append(_Row(texts, asked, queue))
    yield from _nodes(queues, jobs, snapshot)
    yield from fingerprints.listing(((repr(job).encode(), job) for job in jobs.items()), _reports, snapshot)


def _ids(job: Element, room: int) -> list[str]:
    """The waiting tasks of an array may share one row."""
    number, tasks = (job.findtext("JB_job_number") or "").strip(), (job.findtext("tasks") or "").strip()
    spans = [range(int(first), int(last or first) + 1, int(step or 1)) for first, last, step in _SPAN.findall(tasks)]
    if sum(map(len, spans)) > room:
        raise ValueError(f"the poll has more than the limit of {MAX_TASKS:,} jobs and tasks")
    return [requests.job_id(number, str(task)) for span in spans for task in span] or [requests.job_id(number, None)]


def _reports(job: tuple[str, list[_Row]], snapshot: Snapshot) -> Iterator[JobReport]:
    job_id, rows = job
    texts, letters = rows[0].texts, rows[0].texts.get("state", "")
    if "z" in letters:
        return  # it has ended, in a way that is not shown
    state, at = _state(letters), snapshot.as_of
    is_waiting, place = state == "PENDING", rows[0].queue or texts.get("queue_name") or ""
    local = texts.get("JB_submission_time" if is_waiting else "JAT_start_time", "").partition(".")[0]
    time = snapshot.clock.latest(local, at)
    name = texts.get("full_job_name") or texts.get("JB_name", "")
    facts = JobFacts(
        array_job_id=job_id.partition(".")[0] if "." in job_id else None,
        name=name.replace("%lt;", "<") or None,  # qstat misspells it
        user_name=texts.get("JB_owner"),
        account=texts.get("JB_project") or None,
        partition=(place or texts.get("hard_req_queue", "")).partition("@")[0] or None,
        started_at=None if is_waiting else time,
    )
    report = JobReport(job_id, Rank.POLL, at, facts, state, letters, provisional=not (is_waiting and time))
    report.requeued, report.dst_ambiguous = "R" in letters, len(snapshot.clock.readings(local)) > 1
    slots: dict[str | None, int] = (
        dict(_slots(rows)) if rows[0].queue else {None: requests.count(texts.get("slots") or "1")}
    )
    if is_waiting:
        report.submitted_at = report.queued_at = time
        report.reason = IN_ERROR if "E" in letters else "JobHeld" if "h" in letters else None
    elif host := place.partition("@")[2]:
        slots = {host: slots[None]} if None in slots and (slots[None] == 1 or not texts.get("granted_pe")) else slots
        facts.nodes = tuple(filter(None, slots)) or (host,)
    requests.apply(report, rows[0].requests, slots, snapshot)
    if "full_job_name" not in texts:  # without -r, the requests are not shown
        facts.gpus = None
    yield report


def _state(letters: str) -> str:
    """A hold does not stop a running job. A job that is being sent to its host may still fail to start."""
    if not re.fullmatch(r"[dEhrRsStTqwPN]+", letters):
        raise ValueError(f"unknown job state {letters[:20]!r}")
    return "SUSPENDED" if set(letters) & set("sST") else "RUNNING" if "r" in letters else "PENDING"


def _slots(rows: list[_Row]) -> Counter[str | None]:
    slots = Counter[str | None]()
    for row in rows:
        slots[(row.queue or "").partition("@")[2]] += requests.count(row.texts.get("slots") or "1")
    return slots


def _nodes(queues: list[Element], jobs: dict[str, list[_Row]], snapshot: Snapshot) -> Iterator[Observation]:
    """`-F` shows the GPUs that are free, so those of the listed jobs are added. That needs the jobs of all users."""
    states, free = defaultdict[str, dict[str, tuple[str, int]]](dict), dict[str, int]()
    held, used = Counter[str | None](), Counter[str | None]()
    for queue in queues:
        name, _, host = (queue.findtext("name") or "").partition("@")
        states[host][name] = queue.findtext("state") or "", requests.count(queue.findtext("slots_total") or "0")
        used[host] += requests.count(queue.findtext("slots_used") or "0")
        resources = {each.get("name", "").lower(): each.text for each in queue.iterfind("resource[@type='hc']")}
        if resource := requests.gpu_name(resources, snapshot):
            free[host] = requests.count((resources[resource] or "").removeprefix("-"))
    for rows in (rows for rows in jobs.values() if rows[0].queue):
        used.subtract(slots := _slots(rows))
        if resource := requests.gpu_name(rows[0].requests, snapshot):
            shares = {next(iter(slots)): 1} if requests.is_per_job(snapshot) else slots
            held.update({host: count * requests.count(rows[0].requests[resource]) for host, count in shares.items()})
    for host, own in states.items():
        report = documents.node_report(host, own, snapshot)
        report.gpus = free[host] + held[host] if host in free and not used[host] else None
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
