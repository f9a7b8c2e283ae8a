"""Tells which faults of a node's hardware deserve a page of their own."""

from typing import Any, ClassVar

import msgspec

from jobtide.model.events import Event, family_of
from jobtide.schedulers.enricher import Enricher, keep

TOGETHER = 15_000  # milliseconds in which a failing GPU takes its switch and its bus with it
FORGOTTEN_AFTER = 86_400_000
MAX_NODES, MAX_PARTS = 50_000, 64


class Trouble(msgspec.Struct, array_like=True):
    number: int
    began_at: int
    last_at: int
    parts: dict[str, int]  # the number of the trouble that each has had since the node booted


class Troubles(Enricher):
    families: ClassVar = ()
    added_fields: ClassVar = {"fault": {"trouble": str}}

    troubles: dict[str, Trouble] = {}  # by node

    def enrich(self, event: Event, *, current: bool) -> dict[str, Any]:
        if family_of(event) != "fault" or event["is_corrected"] or not current:
            return {}
        at, known = event["struck_at"], self.troubles.get(key := event["entity"])
        if known and event["kind"] == "reboot" and at > known.began_at:
            known.parts.clear()
        if event["cause"] != "hardware" or event["kind"] == "link_down":
            return {}
        if not known or at > known.last_at + FORGOTTEN_AFTER:
            known = Trouble(1, at, at, {})
        part = event.get("pci_address") or event["kind"]
        if part not in known.parts:
            if at > known.began_at + TOGETHER:
                known.number, known.began_at = known.number + 1, at
            keep(known.parts, part, known.number, MAX_PARTS)
        known.last_at = max(known.last_at, event["last_at"])
        keep(self.troubles, key, known, MAX_NODES)
        number = known.parts[part]
        return {"trouble": event["node"] + f" ({number})" * (number > 1)}
