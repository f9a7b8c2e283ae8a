"""Adds facts to events for alert rules, such as a job's GPUs and a node's jobs. Schedulers may add more."""

from collections.abc import Callable, Iterable
from itertools import chain, islice
from math import inf
from typing import Any, ClassVar

import msgspec

from jobtide.alerts.match import TYPES
from jobtide.alerts.troubles import Troubles
from jobtide.model.events import Event, family_of
from jobtide.model.faults import FATAL_ENDINGS, FATAL_WITHIN
from jobtide.model.order import happened_at
from jobtide.model.samples import IDLE_GPU_FIELDS, short_host
from jobtide.model.schemas import ENVELOPE
from jobtide.model.states import FINAL, KILLED_BY_OUTAGE
from jobtide.schedulers.enricher import Enricher, keep
from jobtide.schedulers.registry import SCHEDULERS
from jobtide.wording import ending

MAX_RUNNING, MAX_LOST, MAX_ON_GPUS = 200_000, 10_000, 50_000  # the maximum numbers of jobs that are kept
OF_A_NODE = ("lost_jobs", "running_jobs")  # fields that only messages can use
DEVICES = 256  # the maximum GPUs tracked per job. The failure of a larger job says nothing about any one GPU.
WIDESPREAD = ("link_down", "lustre_eviction", "nfs", "gpfs_expel", "hung_task", "reboot", "health_check")
GpuOrder = Callable[
    [str, str, int | None], int | None
]  # from a cluster, a node and the driver's index to the scheduler's


class Job(msgspec.Struct, array_like=True):
    cluster: str
    display_id: str
    nodes: list[str] = []
    ended_at: float = 0
    noticed_within: float = 0
    started_at: float = 0
    gpus: int | None = None


class JobPlacement(Enricher):
    families: ClassVar = ("job", "gres", "node")
    added_fields: ClassVar = {
        "job": {"devices": str, "submission": str, "ending": str},
        "node": {"unplanned": bool},
        "fault": {"jobs": str},
    }

    running: dict[str, Job] = {}
    lost: dict[str, Job] = {}
    failed: dict[str, Job] = {}  # a node's log may tell why only after the scheduler has told that they did
    devices: dict[str, list[str]] = {}  # the GPUs of each attempt, until it completes

    def enrich(self, event: Event, *, current: bool) -> dict[str, Any]:
        family = family_of(event)
        if family == "job":
            devices = self.devices.get(event["run_key"])
            self._job(event, current)
            submission, state = event.get("array_job_id") or event["job_id"], event["to_state"]
            return {"devices": devices, "submission": submission, "ending": ending(state) if state in FINAL else None}
        if family == "gres" and event["gres_name"] == "gpu" and (event.get("indices") or event.get("device_ids")):
            self._gpus(event)
        return {"unplanned": _is_unplanned(event)} if family == "node" else {}

    def jobs_of(self, cluster: str, node: str, since: float, until: float) -> dict[str, list[str]]:
        """Returns the jobs that a fault of the node killed and, if the fault continues, the jobs on the node."""

        def on_it(jobs: Iterable[Job]) -> list[str]:
            return list(islice((job.display_id for job in jobs if node in job.nodes and job.cluster == cluster), 100))

        lost = (job for job in self.lost.values() if since - job.noticed_within <= job.ended_at <= until)
        return dict(zip(OF_A_NODE, (on_it(lost), on_it(self.running.values() if until == inf else ())), strict=True))

    def exposed_to(self, fault: Event, index: int | None) -> list[str]:
        """Returns the jobs that were on the fault's node, except those that are known not to have held its GPU."""
        at, found = fault["struck_at"] / 1000, []
        for key, job in chain(self.running.items(), self.lost.items(), self.failed.items()):
            was_running = job.started_at < at <= (job.ended_at or inf) + 1 and job.cluster == fault["cluster"]
            if was_running and (node := next((name for name in job.nodes if _is_host(name, fault["node"])), None)):
                held = self.devices.get(key, ())
                has_indices = index is not None and any(each.rpartition(":")[2].isdecimal() for each in held)
                has_none = job.gpus == 0 and fault.get("pci_address")
                if f"{node}:{index}" in held or not (has_indices or has_none):
                    found.append(job.display_id)
        return found[:100]

    def _job(self, event: Event, current: bool) -> None:
        key, state = event["run_key"], event["to_state"]
        known = self.running.pop(key, None) or self.lost.pop(key, None)
        known = self.failed.pop(key, None) or known
        if state == "COMPLETED":
            self.devices.pop(key, None)
        elif (known or current) and event.get("nodes"):
            job = Job(event["cluster"], event["display_id"], list(event["nodes"]))
            job.started_at, job.gpus = (event.get("started_at") or 0) / 1000, event.get("gpus")
            if state in KILLED_BY_OUTAGE:
                job.ended_at, job.noticed_within = happened_at(event), KILLED_BY_OUTAGE[state].noticed_within
                keep(self.lost, key, job, MAX_LOST)
            elif state in FATAL_ENDINGS:
                job.ended_at = happened_at(event)
                keep(self.failed, key, job, MAX_LOST)
                while self.failed[oldest := next(iter(self.failed))].ended_at < job.ended_at - FATAL_WITHIN:
                    del self.failed[oldest]
            elif state not in FINAL:
                keep(self.running, key, job, MAX_RUNNING)

    def _gpus(self, event: Event) -> None:
        key, named = event["run_key"], {f"{event['node']}:{index}" for index in event["indices"] or event["device_ids"]}
        is_held = event["type"] == "gres.allocated" or not event.get("released_at")
        if is_held and len(self.devices.get(key, ())) < DEVICES:
            keep(self.devices, key, sorted(named.union(self.devices.get(key, ()))), MAX_ON_GPUS)


class Efficiency(Enricher):
    families: ClassVar = ()
    added_fields: ClassVar = {
        "job": dict.fromkeys(("cpu_percent", "memory_percent", "time_limit_percent", "wasted_cpu_hours"), float)
    }

    def enrich(self, event: Event, *, current: bool) -> dict[str, Any]:
        if family_of(event) != "job" or not (event.get("started_at") and event.get("ended_at")):
            return {}
        ran = (event["ended_at"] - event["started_at"]) / 1000 - (event.get("suspended_seconds") or 0)
        held, used = ran * (event.get("cpus") or 0), event.get("cpu_seconds")
        return {
            "cpu_percent": _percent(used, held),
            "memory_percent": _percent(event.get("peak_memory_bytes"), event.get("memory_bytes")),
            "time_limit_percent": _percent(ran, event.get("time_limit_seconds")),
            "wasted_cpu_hours": None if used is None or held <= 0 else round(max(held - used, 0) / 3600, 2),
        }


def _percent(part: float | None, whole: float | None) -> float | None:
    return None if part is None or not whole or whole < 0 else round(100 * part / whole, 1)


def _is_host(node: str, host: str) -> bool:
    return node.lower().startswith(host) and short_host(node) == host


def _is_unplanned(event: Event) -> bool:
    """Whether this event starts a node fault. A node that goes from DOWN to DRAIN has already had its alert."""
    continues = event["type"] == "node.updated" or event.get("from_state") == "DOWN"
    begins = not continues or "planned" in (event.get("changed") or ())
    return begins and event["to_state"] in ("DOWN", "DRAIN") and not event.get("planned")


ENRICHERS: list[type[Enricher]] = [
    JobPlacement,
    Efficiency,
    Troubles,
    *(enricher for each in SCHEDULERS for enricher in each.enrichers),
]
_ENVELOPE = {name: TYPES["job.seen"][name] for name in ENVELOPE}
RULE_TYPES = {  # the event types that rules can match, with their fields
    kind: fields | {name: each for by in ENRICHERS for name, each in by.added_fields.get(family, {}).items()}
    for kind, fields in TYPES.items()
    if (family := kind.partition(".")[0]) != "alert"
} | {kind: _ENVELOPE | fields for enricher in ENRICHERS for kind, fields in enricher.added_types.items()}
# The alert role makes these events from the lake: one for each budget and threshold.
RULE_TYPES["budget.usage"] = _ENVELOPE | dict.fromkeys(("account", "user_name", "unit", "level"), str)
RULE_TYPES["budget.usage"] |= dict.fromkeys(("threshold", "percent", "used", "budget"), float) | {"runs_out_on": str}
# It makes these from the samples: a GPU has been idle or spinning for `gpu_idle_after`, and then no longer.
for _kind in ("gpu.idle", "gpu.idle_ended", "gpu.spinning", "gpu.spinning_ended"):
    RULE_TYPES[_kind] = _ENVELOPE | dict.fromkeys((*IDLE_GPU_FIELDS, "idle_for"), str)
# And these from each audit of the last day: one for each cluster and check.
RULE_TYPES["audit.passed"] = _ENVELOPE | {"check": str}
RULE_TYPES["audit.failed"] = _ENVELOPE | dict.fromkeys(("check", "problem", "jobs", "what_to_do"), str)
RULE_TYPES["audit.failed"] |= dict.fromkeys(("findings", "cpu_hours", "gpu_hours"), float)


class Enrichment:
    def __init__(self, saved: msgspec.Raw, gpu_order: GpuOrder) -> None:
        self._gpu_order = gpu_order
        self.placement = msgspec.msgpack.decode(saved, type=JobPlacement)
        self._all = [self.placement, *(msgspec.msgpack.decode(saved, type=kind) for kind in ENRICHERS[1:])]

    def apply(self, event: Event, *, current: bool) -> list[Event]:
        """Returns the event with its added fields, followed by the events that are derived from it."""
        added = {name: value for each in self._all for name, value in each.enrich(event, current=current).items()}
        # Finding a node's jobs takes long, and a switch or a file server gives a fault on every node at once.
        if family_of(event) == "fault" and event["kind"] not in WIDESPREAD and event["cause"] != "user" and current:
            index = self._gpu_order(event["cluster"], event["node"], event.get("gpu_index"))
            added["jobs"] = self.placement.exposed_to(event, index)
        derived = [other for each in self._all for other in each.derive(event, current=current)]
        return [event | added if added else event, *derived]

    def save(self) -> msgspec.Raw:
        merged = {name: value for each in self._all for name, value in msgspec.structs.asdict(each).items()}
        return msgspec.Raw(msgspec.msgpack.encode(merged))
