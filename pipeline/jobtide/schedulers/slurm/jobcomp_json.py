"""Parses the documents of jobcomp/kafka and jobcomp/elasticsearch, which have one for each attempt that ends."""

import re
from collections.abc import Iterator

import msgspec
from msgspec import field

from jobtide.model.observations import JobFacts, JobReport, Notice, Observation, Rank, Rejected
from jobtide.model.states import FINAL
from jobtide.parsing import documents
from jobtide.parsing.clock import Clock
from jobtide.parsing.format import PARSE_ERRORS, Format, Framing, Snapshot
from jobtide.parsing.limits import bounded
from jobtide.schedulers.slurm import job, reply, resources, secrets, values

_UTC = Clock("UTC", "UTC")  # the plugins print UTC, and older ones do not mark it


class Document(msgspec.Struct):
    jobid: int
    state: str
    submit: str = field(name="@submit", default="")
    eligible: str = field(name="@eligible", default="")
    start: str = field(name="@start", default="")
    end: str = field(name="@end", default="")
    elapsed: int | None = None
    username: str | None = None
    user_id: int | None = None
    job_name: str | None = None
    cluster: str | None = None
    account: str | None = None
    partition: str | None = None
    qos: str | None = None
    nodes: str | None = None
    total_cpus: int | None = None
    tres_alloc: str | None = None
    tres_req: str | None = None
    gres_alloc: str | None = None  # up to 20.02
    exit_code: str | int | reply.Exit | None = None
    time_limit: int | None = None  # in seconds
    array_job_id: int | None = None
    array_task_id: int | None = None
    het_job_id: int | None = None
    het_job_offset: int | None = None
    pack_job_id: int | None = None  # the name before 20.02
    pack_job_offset: int | None = None
    wc_key: str | None = None
    reservation_name: str | None = None


class Total(msgspec.Struct):
    value: int


class Hits(msgspec.Struct):
    hits: list[msgspec.Raw]
    total: int | Total = 0


class Wrapper(msgspec.Struct):
    """Elasticsearch returns each document in a hit, and a search returns a list of hits."""

    source: msgspec.Raw = field(name="_source", default=msgspec.Raw())
    hits: Hits | None = None


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    for raw in _unwrapped(documents.decode(snapshot.text, msgspec.Raw)):
        if isinstance(raw, Notice):
            yield raw
            continue
        try:
            yield from _reports(documents.decode(raw, Document))
        except PARSE_ERRORS as error:
            yield Rejected(str(error), text=found[0] if (found := re.search(r'"jobid"\s*:\s*\d{1,20}', raw)) else "")


def _unwrapped(raw: msgspec.Raw) -> Iterator[str | Notice]:
    text = bytes(raw).decode()
    if text.startswith("["):
        members: list[msgspec.Raw] = documents.decode(text, list[msgspec.Raw])
    else:
        wrapper: Wrapper = documents.decode(text, Wrapper) if '"_source"' in text else Wrapper()
        if not (wrapper.hits or wrapper.source):
            yield text
            return
        members = wrapper.hits.hits if wrapper.hits else [wrapper.source]
        total = wrapper.hits.total if wrapper.hits else 0
        if (found := total.value if isinstance(total, Total) else total) > len(members):
            yield Notice("the search found more jobs than this reply holds", f"{len(members)} of {found}")
    for member in members:
        yield from _unwrapped(member)


def _reports(entry: Document) -> Iterator[JobReport]:
    job_id = str(bounded(entry.jobid))
    state = job.completion_state(entry.state, job_id, values.hosts(entry.nodes)) if entry.end else entry.state
    times = job.completion_times(state, job.read_times(_UTC, (entry.submit, entry.start, entry.end), None, None))
    if state in FINAL and not (times.end or (times.start and entry.elapsed is not None)):
        raise ValueError(f"job {job_id} has ended, but the document has no @end")
    facts = job.facts_of(entry.job_name, entry.username, entry.account, entry.partition, entry.qos)
    array, het = reply.group_id(entry.array_job_id), reply.group_id(entry.het_job_id or entry.pack_job_id)
    offset = reply.label(entry.het_job_offset or entry.pack_job_offset)
    job.identify(facts, job_id, array, reply.label(entry.array_task_id), het, offset)
    if isinstance(entry.exit_code, str):
        facts.exit_code, facts.signal = values.optional(values.exit_status, entry.exit_code) or (None, None)
    else:
        facts.exit_code, facts.signal = reply.exit_status(entry.exit_code)
    facts.cpus, facts.time_limit_seconds = reply.amount(entry.total_cpus) or None, reply.amount(entry.time_limit)
    facts.eligible_at = values.optional(_UTC.latest, entry.eligible, None)
    facts.wckey, facts.reservation = values.wckey(entry.wc_key), values.text(entry.reservation_name)
    fields = job.Fields(
        job_id=job_id,
        native_state=state,
        times=times,
        facts=facts,
        nodes=values.hosts(entry.nodes),
        # It is only End minus Start. It counts from the first start of a resized job, and at a resize is a forecast.
        run_time=None if (times.start and times.end) or state == "RESIZING" else reply.amount(entry.elapsed) or None,
        tres=resources.tres(entry.tres_alloc or entry.tres_req),
        gres=resources.gres(entry.gres_alloc),
        tres_is_allocated=bool(entry.tres_alloc),
        user_id=reply.label(entry.user_id),
        cluster=values.cluster(entry.cluster),
    )
    yield job.report(fields, Rank.COMPLETION_LOG, None)
    if times.submit and times.start and times.end and entry.elapsed and state != "RESIZING":
        first_start = times.end - entry.elapsed
        if times.submit <= first_start < times.start:
            # No document gives the start of the part before the first resize.
            first_part = JobFacts(started_at=first_start)
            yield JobReport(
                job_id, Rank.COMPLETION_LOG, first_start, first_part, submitted_at=times.submit, cluster=fields.cluster
            )


_SIGNATURE = re.compile(
    rb'"jobid"\s*:\s*\d(?s:.){0,4096}?"@(?:start|end|submit)"|"@(?:start|end|submit)"\s*:(?s:.){0,4096}?"jobid"'
)
FORMAT = Format(
    "jobcomp-json", "slurm", _SIGNATURE, parse, Framing.JSON, clusters=reply.clusters, secrets=secrets.IN_JSON
)
