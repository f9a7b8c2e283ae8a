"""What a rule may ask that no single event says: a job's GPUs, a node's jobs, how full a table of Maui is."""

from collections.abc import Iterable
from itertools import islice
from math import inf
from typing import Any

import msgspec

from jobtide.alerts.limits import Limits
from jobtide.alerts.match import TYPES, Fields
from jobtide.alerts.times import happened_at
from jobtide.changes.events import Event, event_id, family_of
from jobtide.changes.states import FINAL
from jobtide.lake.schemas import COMMON

RUNNING, LOST, ON_GPUS, MANAGERS = 200_000, 10_000, 50_000, 2000  # how many are remembered
LOG_OPENS = 3  # seconds after a manager's start within which it opens its log
# Endings that a node's fault causes, and how many seconds later the fault may be seen. A requeue has other causes too.
_TAKEN_ALONG = {"NODE_FAIL": 120, "BOOT_FAIL": 120, "REQUEUED": 2}
_DERIVED: dict[str, Fields] = {
    "job": {"devices": str, "submission": str},
    "node": {"unplanned": bool},
    "worker": {"dropped": float},
    "profile": {"balance": float},
}
_USAGE: Fields = {"resource": str, "name": str, "observed": float, "value": float, "percent": float}
RULE_TYPES = {
    kind: fields | _DERIVED.get(family, {})
    for kind, fields in TYPES.items()
    if (family := kind.partition(".")[0]) != "alert"
} | {"limit.usage": {name: TYPES["job.seen"][name] for name in COMMON} | _USAGE}
OF_A_NODE = ("lost_jobs", "running_jobs")  # for messages
DEVICES = 256  # of one job. The failure of a wider one says nothing about any of them.


class Job(msgspec.Struct, array_like=True):
    cluster: str
    display_id: str
    nodes: list[str] = []
    ended_at: float = 0
    noticed_within: float = 0


class Surroundings(msgspec.Struct):
    running: dict[str, Job] = {}
    lost: dict[str, Job] = {}
    devices: dict[str, list[str]] = {}  # of attempts, until they complete
    listed: dict[str, None] = {}  # managers that a catalog lists
    limits: dict[str, Limits] = {}

    def widen(self, event: Event, *, current: bool) -> list[Event]:
        """The event with its derived fields, and any that derive from it. `current`: it tells how things are now."""
        family, derived = family_of(event), dict[str, Any]()
        if family == "job":
            submission = event.get("array_job_id") or event["job_id"]
            derived = {"devices": self.devices.get(event["run_key"]), "submission": submission}
            self._job(event, current)
        elif family == "node":
            derived = {"unplanned": _is_unplanned(event)}
        elif family == "gres" and event["gres_name"] == "gpu" and event.get("indices"):
            self._gpus(event)
        elif family == "manager" and event.get("address") and event.get("started_at"):
            keep(self.listed, _manager(event, event["started_at"] // 1000), None, MANAGERS)
        elif family == "worker":
            derived = {"dropped": self._dropped(event)}
        elif family == "profile":
            balances = (event.get("load_balance"), event.get("useful_load_balance"))
            derived = {"balance": min((each for each in balances if each is not None), default=None)}
        return [event | derived if derived else event, *self._usage(event, current)]

    def jobs_of(self, cluster: str, node: str, since: float, until: float) -> dict[str, list[str]]:
        """Those that a fault of the node ended and, unless it is over, those that are on it."""

        def on_it(jobs: Iterable[Job]) -> list[str]:
            return list(islice((job.display_id for job in jobs if node in job.nodes and job.cluster == cluster), 100))

        lost = (job for job in self.lost.values() if since - job.noticed_within <= job.ended_at <= until)
        return dict(zip(OF_A_NODE, (on_it(lost), on_it(self.running.values() if until == inf else ())), strict=True))

    def _job(self, event: Event, current: bool) -> None:
        key, state = event["run_key"], event["to_state"]
        known = self.running.pop(key, None) or self.lost.pop(key, None)
        if state == "COMPLETED":
            self.devices.pop(key, None)
        elif (known or current) and event.get("nodes"):
            job = Job(event["cluster"], event["display_id"], list(event["nodes"]))
            if state in _TAKEN_ALONG:
                job.ended_at, job.noticed_within = happened_at(event), _TAKEN_ALONG[state]
                keep(self.lost, key, job, LOST)
            elif state not in FINAL:
                keep(self.running, key, job, RUNNING)

    def _gpus(self, event: Event) -> None:
        key, named = event["run_key"], {f"{event['node']}:{index}" for index in event["indices"]}
        is_held = event["type"] == "gres.allocated" or not event.get("released_at")
        if is_held and len(self.devices.get(key, ())) < DEVICES:
            keep(self.devices, key, sorted(named.union(self.devices.get(key, ()))), ON_GPUS)

    def _dropped(self, event: Event) -> int:
        """Workers that left against their will. Where a catalog counts them, their log must not count them again."""
        if event["type"] == "worker.left":
            willing = (event.get("workers_idled_out") or 0) + (event.get("workers_released") or 0)
            return max(int(event["quantity"] - willing), 0)
        if event["type"] != "worker.disconnected" or event["cause"] in ("IDLE_OUT", "EXPLICIT", "STATUS_WORKER"):
            return 0
        opened = (event.get("run_started_at") or 0) // 1000
        return int(not any(_manager(event, opened - delay) in self.listed for delay in range(LOG_OPENS)))

    def _usage(self, event: Event, current: bool) -> list[Event]:
        if event["scheduler"] == "maui" or event.get("kind") == "limit":
            self.limits.setdefault(event["cluster"], Limits())
        if not (limits := self.limits.get(event["cluster"])):
            return []
        # A table is full from when that is seen, however long ago the job that filled it was submitted.
        at = max(event["occurred_at"], event.get("reported_at") or 0)
        envelope = {name: event[name] for name in COMMON} | {"type": "limit.usage", "occurred_at": at}
        return [
            envelope
            | usage
            | {"entity": f"{event['cluster']}/{usage['name']}", "cause_id": event["event_id"]}
            | {"event_id": event_id(event["event_id"], usage["name"])}
            for usage in limits.follow(event, current=current)
        ]


def _is_unplanned(event: Event) -> bool:
    """Whether a fault of the node begins here. A node that is drained after it was down has had its alert."""
    goes_on = event["type"] == "node.updated" or event.get("from_state") == "DOWN"
    begins = not goes_on or "planned" in (event.get("changed") or ())
    return begins and event["to_state"] in ("DOWN", "DRAIN") and not event.get("planned")


def _manager(event: Event, started_at: int) -> str:
    return f"{event['cluster']}/{event['scheduler']}/{started_at}"


def keep(table: dict[Any, Any], key: object, value: object, most: int) -> None:
    """Add an entry, and drop the oldest of a table that is full."""
    table[key] = value
    if len(table) > most:
        for oldest in list(islice(table, most // 10)):
            del table[oldest]
