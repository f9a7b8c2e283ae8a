"""How full Maui's fixed-size tables are: live for alert rules, and afterwards in the view `limit_headroom`."""

import re
from collections.abc import Iterator
from typing import Any, ClassVar

import msgspec

from jobtide.model.events import Event, event_id
from jobtide.model.schemas import ENVELOPE
from jobtide.model.states import FINAL
from jobtide.schedulers.enricher import Enricher
from jobtide.schedulers.maui import TABLES

_NUMBER = re.compile(r"[0-9]{1,15}")
MAX_MEMBERS = 200_000  # remembered for one table


class Limits(msgspec.Struct):
    """The limits of one cluster, and how much of each is in use."""

    values: dict[str, int] = {}
    members: dict[str, set[str]] = {}
    largest: dict[str, int] = {}

    def follow(self, event: Event, *, current: bool) -> Iterator[dict[str, Any]]:
        """Yields the usage of each table that the event changes. A heartbeat yields all of them."""
        before = self._observed()
        kind = event["type"]
        if kind.startswith("job."):
            self._job(event, current)
        elif kind.startswith("node."):
            self._add("nodes", _host(event["node"]))
        elif kind in ("config.seen", "config.changed") and _NUMBER.fullmatch(event["value"] or ""):
            self.values[event["name"]] = int(event["value"])
        for resource, observed in self._observed().items():
            name, alias, reserved = TABLES[resource]
            has_changed = observed != before.get(resource) or event.get("name") in (name, alias)
            limit = self.values.get(name) or self.values.get(alias)
            if limit and (has_changed or kind == "source.heartbeat"):
                use = {"observed": observed, "value": limit, "percent": round(100 * (observed + reserved) / limit, 1)}
                yield {"resource": resource, "name": name} | use

    def _observed(self) -> dict[str, int]:
        return {resource: len(members) for resource, members in self.members.items()} | self.largest

    def _job(self, job: Event, current: bool) -> None:
        if job["to_state"] in FINAL:
            self.members.get("queued_jobs", set()).discard(job["job_id"])
        elif current:
            self._add("queued_jobs", job["job_id"])
        if not current:
            return
        hosts = {_host(node) for node in job.get("nodes") or ()}
        for host in hosts:
            self._add("nodes", host)
        if job.get("partition"):
            self._add("classes", job["partition"])
        for resource, size in (("nodes_per_job", len(hosts)), ("tasks_per_job", job.get("cpus") or 0)):
            self.largest[resource] = max(self.largest.get(resource, 0), size)

    def _add(self, resource: str, member: str) -> None:
        if len(members := self.members.setdefault(resource, set())) < MAX_MEMBERS:
            members.add(member)


class Headroom(Enricher):
    families: ClassVar = ("job", "node", "config")
    added_types: ClassVar = {
        "limit.usage": {"resource": str, "name": str, "observed": float, "value": float, "percent": float}
    }

    limits: dict[str, Limits] = {}  # by cluster

    def derive(self, event: Event, *, current: bool) -> Iterator[Event]:
        if event["scheduler"] == "maui" or event.get("kind") == "limit":
            self.limits.setdefault(event["cluster"], Limits())
        if event["cluster"] not in self.limits:
            return
        for usage in self.limits[event["cluster"]].follow(event, current=current):
            yield {
                **{name: event[name] for name in ENVELOPE},
                **usage,
                "event_id": event_id(event["event_id"], usage["name"]),
                "type": "limit.usage",
                "entity": f"{event['cluster']}/{usage['name']}",
                # A table counts as full from the time of the report, even if its last job was submitted long ago.
                "occurred_at": max(event["occurred_at"], event.get("reported_at") or 0),
                "cause_id": event["event_id"],
            }


def _host(node: str) -> str:
    return node.partition(".")[0].partition("[")[0]
