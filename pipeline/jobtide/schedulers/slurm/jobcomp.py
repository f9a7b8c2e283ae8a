"""Parses the log of jobcomp/filetxt, which has one unescaped line for each attempt that ends."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from jobtide.model.observations import JobReport, Observation, Rank, Rejected
from jobtide.parsing.format import Format, Framing, Snapshot, complete_lines, or_rejected
from jobtide.parsing.limits import MAX_RECORD
from jobtide.schedulers.slurm import job, resources, values

_MORE = values.ADDED_KEYS
_START = re.compile(rf"JobId=(\d+){values.BEFORE_OWNER}(\S+){_MORE} GroupId=[^\n=]{{0,200}}?{_MORE} Name=")
_MIDDLE = re.compile(
    rf" JobState=(\w+){_MORE} Partition=(\S*+){_MORE} TimeLimit=(\S*+){_MORE} StartTime=(\S*+){_MORE}"
    rf" EndTime=(\S*+){_MORE} NodeList=(\S*+){_MORE} NodeCnt=\S++{_MORE} ProcCnt=(\S++) "
)
_PAIRS = re.compile(r"\s(?=[A-Z]\w*+=)")
_RECORDS = re.compile(rf"^(?=JobId=\d+{values.BEFORE_OWNER})", re.MULTILINE)


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    top, *records = _RECORDS.split(snapshot.text)
    if top.strip() and (snapshot.resumed or not records):
        yield Rejected("not a line of jobcomp/filetxt", text=top[:200])
    line = top.count("\n")
    for record in records:
        yield from or_rejected(_read, record, snapshot, line=line, text=record[:200])
        line += record.count("\n")


def _read(record: str, snapshot: Snapshot) -> Iterator[JobReport]:
    if len(record) > MAX_RECORD:
        raise ValueError("the line is longer than the limit of 1 MiB")
    start, middles = _START.match(record), list(_MIDDLE.finditer(record))
    if len(middles) > 1:
        raise ValueError("the line holds Slurm's own fields twice: a name or path imitates them")
    rest = record.rpartition(" ReservationName=")[2] if " ReservationName=" in record else ""
    if not (start and middles and "WorkDir=" in record) or (
        rest and not re.search(r" ExitCode=(\S+ |\d+:\d+(\s|\Z))", rest)
    ):
        raise ValueError("the line is cut short")
    state, partition, limit, started, ended, nodes, cpus = middles[0].groups()
    keys = _keys(f"ReservationName={rest}")
    name, user = record[start.end() : middles[0].start()], start[2].partition("(")[0]
    facts = job.facts_of(name, user, keys.get("Account"), partition, keys.get("QOS"))
    job.identify(facts, start[1], *values.ids_in(keys))
    facts.exit_code, facts.signal = values.optional(values.exit_status, keys.get("ExitCode")) or (None, None)
    facts.cpus = values.optional(values.count, cpus) or None
    facts.time_limit_seconds = values.optional(values.time_limit, limit)
    facts.wckey, facts.reservation = values.wckey(keys.get("WcKey")), values.text(keys.get("ReservationName"))
    # A requeued job that is cancelled while it waits may still name the nodes of its last run.
    hosts = () if state == "CANCELLED" and started == ended and " NodeCnt=0 " in middles[0][0] else values.hosts(nodes)
    times = job.read_times(snapshot.clock, (keys.get("SubmitTime", ""), started, ended), None, None)
    times = job.completion_times(state, times)
    facts.eligible_at = values.optional(snapshot.clock.latest, keys.get("EligibleTime", ""), times.start or times.end)
    # Up to 20.02 this is the request for each node.
    each_node = resources.gres(keys.get("Gres"))
    asked = resources.tres(keys.get("Tres"))
    # Only the CPUs are stated as allocated. A job that got more of them, as on a whole node, may have more of the rest.
    got_more = bool(hosts and asked and asked.cpus and (facts.cpus or 0) > asked.cpus)
    if asked and got_more:
        asked = asked._replace(cpus=None, memory_bytes=None)
    elif asked and hosts and facts.cpus and facts.cpus < (asked.cpus or 0):
        asked = None  # the job has shrunk, and 22.05 still gives its first request
    fields = job.Fields(
        job_id=start[1],
        native_state=job.completion_state(state, start[1], hosts),
        times=times,
        facts=facts,
        nodes=hosts,
        tres=asked,
        tres_is_allocated=False,
        gres=tuple(replace(share, quantity=share.quantity * max(len(hosts), 1)) for share in each_node),
        user_id=uid[0] if (uid := re.search(r"(?<=\()\d+", start[2])) else None,
        cluster=None if (named := keys.get("Cluster")) == "unknown" else values.optional(values.cluster, named),
    )
    report = job.report(fields, Rank.COMPLETION_LOG, None)
    facts.gpus = (facts.gpus or None) if got_more else facts.gpus
    yield report


def _keys(text: str) -> dict[str, str]:
    """Returns the pairs. The WCKey is user text, so keys inside it never override those before or after it."""
    head, cluster, tail = text.rpartition(" Cluster=")
    items = [*reversed(_PAIRS.split(head)), *_PAIRS.split(cluster + tail)]
    return {key: value.rstrip() for key, _, value in (item.partition("=") for item in items)}


def _clusters(snapshot: Snapshot) -> set[str]:
    return set(re.findall(r" Cluster=([\w.-]{1,100}) ", snapshot.text)) - {"unknown"}


def _complete_size(data: bytes, heading: str, idle: bool) -> int:
    """A name with newlines spreads a record over several lines."""
    end = complete_lines(data, heading, idle)
    last = data.rfind(b" UserId=", 0, end)
    return end if last < 0 or b" NodeCnt=" in data[last:end] else data.rfind(b"\n", 0, last) + 1


FORMAT = Format(
    "jobcomp",
    "slurm",
    re.compile(rf"^JobId=\d+{values.BEFORE_OWNER}\S+{_MORE} GroupId=".encode(), re.MULTILINE),
    parse,
    Framing.LOG,
    complete_size=_complete_size,
    clusters=_clusters,
)
