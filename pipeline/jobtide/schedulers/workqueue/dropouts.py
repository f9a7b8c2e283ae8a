"""Counts, for alert rules, the workers that left a manager without being asked to."""

from typing import Any, ClassVar

from jobtide.model.events import Event, family_of
from jobtide.schedulers.enricher import Enricher, keep
from jobtide.schedulers.workqueue.managers import LOG_OPENS, REMEMBERED


class Dropouts(Enricher):
    families: ClassVar = ("manager",)
    added_fields: ClassVar = {"worker": {"dropped": float}}

    listed: dict[str, None] = {}  # the managers that a catalog lists

    def enrich(self, event: Event, *, current: bool) -> dict[str, Any]:
        if family_of(event) == "manager" and event.get("address") and event.get("started_at"):
            keep(self.listed, _manager(event, event["started_at"] // 1000), None, REMEMBERED)
        return {"dropped": self._dropped(event)} if family_of(event) == "worker" else {}

    def _dropped(self, event: Event) -> int:
        """Counts the workers lost in this event. Those that a catalog counts are not counted again from the log."""
        if event["type"] == "worker.left":
            expected = (event.get("workers_idled_out") or 0) + (event.get("workers_released") or 0)
            return max(int(event["quantity"] - expected), 0)
        if event["type"] != "worker.disconnected" or event["cause"] in ("IDLE_OUT", "EXPLICIT", "STATUS_WORKER"):
            return 0
        opened = (event.get("run_started_at") or 0) // 1000
        return int(not any(_manager(event, opened - delay) in self.listed for delay in range(LOG_OPENS)))


def _manager(event: Event, started_at: int) -> str:
    return f"{event['cluster']}/{event['scheduler']}/{started_at}"
