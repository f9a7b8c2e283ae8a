"""`jobtide check`: tests every source, the broker and the lake once."""

import asyncio
import getpass
import sqlite3
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from jobtide.config.alerts import Route
from jobtide.config.iceberg import Iceberg
from jobtide.config.kafka import Kafka
from jobtide.config.settings import Config, Source
from jobtide.core import snapshots
from jobtide.core.cluster import Cluster, Ports
from jobtide.lake import rules
from jobtide.lake.layout import Lake
from jobtide.lake.reader import Reader
from jobtide.logs.reader import LogReader, Memory
from jobtide.model.events import family_of
from jobtide.model.forgotten import Forgotten
from jobtide.model.samples import TELEMETRY, GpuSeries
from jobtide.operations.gpu_coverage import coverage
from jobtide.operations.status import losses
from jobtide.parsing.format import HEAD, detect
from jobtide.queries.scope import Scope
from jobtide.runtime.alerting.delivery import open_channels
from jobtide.runtime.alerting.outbox import Outbox
from jobtide.runtime.connect import connectors, template_for
from jobtide.runtime.log_intake import is_node_log
from jobtide.schedulers.preset import Preset
from jobtide.schedulers.registry import FORMATS, PRESETS, scheduler_named
from jobtide.service.counters import Counters
from jobtide.service.source_health import problems_by_source
from jobtide.telemetry.exporters import METRICS
from jobtide.wording import counted, some
from jobtide_connectors.capture import Capture
from jobtide_connectors.command import Runner
from jobtide_connectors.connector import Connector, made_now
from jobtide_connectors.errors import Damaged, JobtideError
from jobtide_connectors.spool import Spool
from jobtide_connectors.tail import Tail

_GPU_NODES = (
    "SELECT node, arg_max(gpus, occurred_at) AS gpus FROM node_events WHERE $cluster AND gpus > 0 GROUP BY node"
)
_LAST_SAMPLES = """
SELECT node, gpu_index, minor_number, mig_instance, [max(util_percent)] AS util_percent FROM gpu_samples
WHERE $cluster AND sampled_at > (SELECT max(sampled_at) - INTERVAL 15 MINUTES FROM gpu_samples WHERE $cluster)
GROUP BY node, gpu_index, minor_number, mig_instance
"""


class Finding(NamedTuple):
    subject: str
    status: Literal["ok", "problem"]
    detail: str


class Gpus(NamedTuple):
    """What the sources of one cluster have shown of its GPUs."""

    by_node: dict[str, int]
    samples: list[GpuSeries]


async def check(config: Config) -> AsyncIterator[Finding]:
    yield _check_lake(config)
    if config.kafka:
        yield await _check_broker(config.kafka)
        if config.kafka.schema_registry:
            yield await _check_registry(config.kafka)
    for route in config.route:
        yield _check_route(config, route)
    if config.iceberg:
        yield await asyncio.to_thread(_check_iceberg, config.iceberg, Lake(config.lake))
    if not config.source:
        yield Finding("sources", "ok", "the config has no [[source]], so it watches no scheduler")
    own_names: dict[str, str] = {}  # what the scheduler behind each source calls its cluster
    working, samples = list[Source](), dict[str, bytes]()
    gpus = defaultdict[str, Gpus](lambda: Gpus({}, []))
    with tempfile.TemporaryDirectory() as folder:
        spool = Spool(Path(folder) / "spool.sqlite", config.spool_size)
        for source, connector in connectors(config, spool, Counters()):
            finding, sample = await _check_source(config, source, connector, gpus[source.cluster])
            samples[source.name] = sample[:HEAD]
            yield finding
            if finding.status == "ok":
                working.append(source)
            if not source.preset and (name := _own_name(sample)):
                own_names[source.name] = name
    for source in config.source:
        if preset := _preset_for(source, samples.get(source.name, b"")):
            output = await settings_of(preset.settings_command, source.env, config.folder)
            is_remote = any(word.startswith(preset.other_cluster_options) for word in source.command or ())
            if (name := preset.cluster_in(output)) and not is_remote:
                own_names[source.name] = name
            wanted = preset.suggest(output).gpu_resource
            if wanted and _miscounts_gpus(source, wanted):
                detail = f'its GPUs would be miscounted: set gpu_resource = "{wanted}"'
                yield Finding(f"source {source.name}", "problem", detail)
            if output:
                output += await settings_of(preset.further_settings_command, source.env, config.folder)
            for problem in preset.review(output, source.interval, getpass.getuser()) if output else ():
                yield Finding(f"source {source.name}", "problem", problem)
    for finding in (
        *_doubled_clusters(config, own_names),
        *_failing_sources(config, working),
        *_check_gpus(config, gpus),
    ):
        yield finding


def _miscounts_gpus(source: Source, wanted: str) -> bool:
    """A resource is written as NAME or NAME/UNIT. The user may prefer another name, but not another unit."""
    if not source.gpu_resource:
        return not source.preset  # a preset reads the scheduler's settings itself
    name, _, unit = source.gpu_resource.partition("/")
    return name == wanted.partition("/")[0] and (unit or "slot") != (wanted.partition("/")[2] or "slot")


def _preset_for(source: Source, sample: bytes) -> Preset | None:
    """Returns the preset whose checks apply. The program's name is not enough: several schedulers have a `qstat`."""
    if source.preset:
        return PRESETS[source.preset]
    fmt = FORMATS[source.format] if source.format else detect(sample, FORMATS.values())
    preset = scheduler_named(fmt.scheduler).preset if fmt else None
    return preset if preset and source.command and Path(source.command[0]).name in preset.programs else None


async def settings_of(command: tuple[str, ...], env: dict[str, str], folder: Path) -> str:
    """Returns the output of a scheduler's settings command, or an empty string if it fails."""
    try:
        return (await Runner(env, folder, 15)(command)).decode(errors="replace") if command else ""
    except JobtideError:
        return ""


def _own_name(sample: bytes) -> str | None:
    ends = (sample[:4096] + sample[-4096:]).decode(errors="replace")
    return next(filter(None, (preset.cluster_in(ends) for preset in PRESETS.values())), None)


def _doubled_clusters(config: Config, own_names: dict[str, str]) -> Iterator[Finding]:
    """Finds a scheduler that is polled under two cluster names, which would store each of its jobs twice."""
    for source in config.source:
        if (name := own_names.get(source.name, source.cluster).lower()) == source.cluster.lower():
            continue
        others = (other for other in config.source if other.cluster != source.cluster)
        if twin := next((o for o in others if name in (o.cluster.lower(), own_names.get(o.name, "").lower())), None):
            yield Finding(
                f"source {source.name}",
                "problem",
                f"its scheduler calls itself {name}, which source {twin.name} watches as cluster {twin.cluster}, so"
                f" every job would be billed twice: point this source at {source.cluster}'s own scheduler, or give"
                " both the same cluster",
            )


def _failing_sources(config: Config, working: list[Source]) -> Iterator[Finding]:
    """The pipeline may run as another user or with another environment, and so fail where this check does not."""
    lake = Lake(config.lake)
    with suppress(JobtideError, OSError):  # `_check_lake` has already reported the problem
        if any(map(lake.is_locked, ("connector", "writer"))):
            problems = problems_by_source(Reader(lake).fetch)
            for source in working:
                if (latest := problems.get((source.cluster, source.name))) and latest["failing"]:
                    detail = f"it is failing in the running pipeline: {latest['last_failure']}"
                    yield Finding(f"source {source.name}", "problem", detail)


def _check_gpus(config: Config, clusters: dict[str, Gpus]) -> Iterator[Finding]:
    """A tailed file is only sampled here, so the lake's last samples count too."""
    for cluster, (by_node, found) in clusters.items():
        if found:
            with suppress(JobtideError):
                fetch, scope = Reader(Lake(config.lake)).fetch, Scope(cluster=cluster)
                by_node = by_node or {row["node"]: row["gpus"] for row in fetch(scope.fill(_GPU_NODES))}
                if any(source.tail and source.cluster == cluster for source in config.sources):
                    found = found + [GpuSeries(**row) for row in fetch(scope.fill(_LAST_SAMPLES))]
            is_complete, detail = coverage(cluster, by_node, found, config.mapped_gpus)
            if not by_node and (others := sorted({source.cluster for source in config.sources} - {cluster})):
                is_complete, detail = False, f"{detail}: should its cluster be {some(others)}?"
            yield Finding(f"GPUs of {cluster}", "ok" if is_complete else "problem", detail)


def _check_lake(config: Config) -> Finding:
    lake = Lake(config.lake)
    try:
        if not lake.exists():
            lake.create(config.lake_mode)
        key = config.pseudonym_key
        if key or not config.kafka:  # on Kafka, this may be the host of a sink, which needs no key
            rules.check(lake, key)
        busy = lake.is_locked("writer")
        tempfile.TemporaryFile(dir=lake.state).close()
        for path, opener in ((lake.spool, partial(Spool, limit=config.spool_size)), (lake.alerts, Outbox)):
            if path.exists():
                opener(path)
        if problems := list(losses(lake)):
            return Finding("lake", "problem", "; ".join(problems))
    except Damaged as error:
        return Finding("lake", "problem", str(error))
    except (JobtideError, OSError, sqlite3.Error) as error:
        return Finding("lake", "problem", f"cannot write to {lake.root}: {error}")
    return Finding("lake", "ok", f"{lake.root} is writable" + (", and a jobtide is writing to it" if busy else ""))


async def _check_broker(kafka: Kafka) -> Finding:
    from jobtide.kafka.topics import reaching
    from jobtide_connectors.broker import started

    try:
        broker = kafka.broker()
        async with reaching(broker), asyncio.timeout(20), started(broker.admin()) as admin:
            there = broker.raw_topic in await admin.list_topics()
    except JobtideError as error:
        return Finding("kafka", "problem", f"{error}. Check bootstrap, and the TLS and SASL settings")
    return Finding("kafka", "ok", f"{broker.bootstrap} answers; the topics {'exist' if there else 'will be created'}")


async def _check_registry(kafka: Kafka) -> Finding:
    from jobtide.kafka.publishing import ask_registry

    try:
        await ask_registry(kafka.broker(), "subjects")
    except (JobtideError, ConnectionError) as error:
        return Finding("schema registry", "problem", str(error))
    return Finding("schema registry", "ok", f"{kafka.schema_registry} answers")


def _check_route(config: Config, route: Route) -> Finding:
    try:
        open_channels(config, [route])
    except JobtideError as error:
        return Finding(f"route {route.name}", "problem", str(error))
    return Finding(f"route {route.name}", "ok", f"its {route.kind} URL is well formed; `alerts send` tests it")


async def _check_source(config: Config, source: Source, connector: Connector, gpus: Gpus) -> tuple[Finding, bytes]:
    """Returns the finding, and the sample of data that the source returned."""
    subject, began = f"source {source.name}", time.monotonic()
    polls = PRESETS[source.preset].sources if source.preset else ()
    hint = "".join(f"; {poll.hint}" for poll in polls if source.name.endswith(f".{poll.name}"))
    try:
        data = await connector.probe()
    except JobtideError as error:
        return Finding(subject, "problem", f"{error}{hint}"), b""
    took, polled = time.monotonic() - began, bool(source.command or source.url or source.prometheus)
    origin = str(connector.newest()) if isinstance(connector, Tail) else ""
    capture = made_now(template_for(source), "snapshot" if polled else "bytes", timed=polled, origin=origin, data=data)
    if is_node_log(capture):
        return Finding(subject, *_check_node_log(config, capture)), data
    cluster = Cluster([], Forgotten(), Ports(take_samples=lambda _, series: gpus.samples.append(series)))
    before, seen = len(gpus.samples), Counter[str]()
    failure, where = None, f"{origin}: " if origin else ""
    for each in (capture, capture.replace(kind="idle", data=b"")):
        for event in cluster.feed(each):
            if event["type"] == "source.rejected":
                return Finding(subject, "problem", f"{where}{event['reason']}{hint}"), data
            if event["type"] in ("source.failed", "source.recovered"):  # a tailed file holds many polls
                failure = event["reason"] if event["type"] == "source.failed" else None
            if event["type"].endswith(".seen"):
                seen[family_of(event)] += 1
            if family_of(event) == "node" and event.get("gpus"):
                gpus.by_node[event["node"]] = event["gpus"]
            if event["type"] == "source.notice" and event["scheduler"] == TELEMETRY:
                return Finding(subject, "problem", event["reason"]), data
    if failure:
        return Finding(subject, "problem", f"{where}{failure}{hint}"), data
    if polled and took > source.interval:
        return Finding(subject, "problem", f"a poll takes {took:.1f} s, more than its interval: raise `every`"), data
    found = "".join(f", {counted(count, family)}" for family, count in seen.items())
    if sampled := {(each.node, each.gpu_index) for each in gpus.samples[before:]}:
        exporters = {metric.exporter for name, metric in METRICS.items() if name.encode() in data}
        found += f", {counted(len(sampled), 'GPU')}" + f" from {some(sorted(exporters))}" * bool(exporters)
    return Finding(subject, "ok", f"{len(data):,} bytes in {took:.2f} s{found}"), data


def _check_node_log(config: Config, sample: Capture) -> tuple[Literal["ok", "problem"], str]:
    try:
        harvest = LogReader(config.catalogue, Memory()).read(sample, snapshots.snapshot_of(sample, {}))
    except ValueError as error:
        return "problem", str(error)
    if rejection := next((each for each in harvest.captures if each.kind == "rejected"), None):
        return "problem", rejection.note
    lines, nodes = counted(harvest.counts.total(), "log line"), counted(len(harvest.lines["node"].unique()), "node")
    return "ok", f"of a sample of {lines}, {len(harvest.lines):,} of {nodes} would be kept"


def _check_iceberg(iceberg: Iceberg, lake: Lake) -> Finding:
    try:
        iceberg.check_installed()
        from jobtide.iceberg.publication import list_namespaces

        exists = iceberg.namespace.partition(".")[0] in list_namespaces(iceberg, lake)
    except JobtideError as error:
        return Finding("iceberg", "problem", str(error))
    detail = f"the catalog answers; the namespace {'exists' if exists else 'will be created'}"
    return Finding("iceberg", "ok", f"{detail}. `jobtide publish` tries the store")
