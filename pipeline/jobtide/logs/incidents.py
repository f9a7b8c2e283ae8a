"""Joins bursts of lines into incidents, whatever their order and however often they come, and announces each once."""

from array import array
from collections.abc import Collection, Iterable
from typing import Any, ClassVar

import msgspec
from msgspec.structs import replace

from jobtide.changes.context import Context
from jobtide.changes.tracker import Tracker
from jobtide.model.events import event_id
from jobtide.model.faults import ADRIFT, VICTIMS, Burst, GpuCard, Lead, Settled, sentence
from jobtide.model.forgotten import Forgotten

WEEK = 7 * 86_400_000
MAX_WEEKS = 250_000  # of a node and a subject; those that no line has touched for longest are dropped
EDGE = 1000  # lines at each end of an incident that are known one by one; those in between are known by their times
MAX_CARDS = 256  # of a node


class Incident(msgspec.Struct, array_like=True):
    fault_id: str
    burst: Burst  # without its marks
    lines: int
    marks: bytes
    unmarked: tuple[int, int] | None  # all lines after the first of these seconds, and before the other, are counted
    former_ids: list[str]
    touched_at: float
    version: int = 0  # counts its changes

    def meets(self, burst: Burst) -> bool:
        own, pause = self.burst, burst.pause
        return burst.began_at - pause <= own.last_at and own.began_at <= burst.last_at + pause

    def lacking(self, marks: set[int]) -> set[int]:
        after, before = self.unmarked or (0, 0)
        return {mark for mark in marks.difference(array("Q", self.marks)) if not after < mark >> 32 < before}


class Faults(Tracker):
    key: ClassVar = "faults"
    follows: ClassVar = (Burst, GpuCard, Settled)
    growing: ClassVar = {
        "by_week": list[Incident],
        "unpublished": Incident,
        "cards": list[GpuCard],
        "with_gpu_faults": bool,
    }

    by_week: dict[str, list[Incident]] = {}  # an incident is in each week that it reaches into
    unpublished: dict[str, Incident] = {}  # those that have only gained lines since their last event
    cards: dict[str, list[GpuCard]] = {}  # by node
    with_gpu_faults: dict[str, bool] = {}  # the nodes that have had one

    def observe(self, observation: Burst | GpuCard | Settled, context: Context) -> None:
        if isinstance(observation, Burst):
            if observation.pci_address and observation.node not in self.with_gpu_faults:
                self.with_gpu_faults[observation.node] = True
                for card in (card for card in self.cards.get(observation.node, ()) if card.is_sampled):
                    _announce(card, context)
            self._add(observation, context)
        elif isinstance(observation, GpuCard):
            self._note_card(observation, context)
        else:
            for fault_id in sorted(self.unpublished):
                self._publish("updated", self.unpublished[fault_id], context)

    def forget(self, forgotten: Forgotten) -> None:
        def without(incident: Incident) -> Incident:
            return replace(incident, burst=incident.burst.without(forgotten))

        self.by_week |= {key: list(map(without, incidents)) for key, incidents in self.by_week.items()}
        self.unpublished |= {key: without(incident) for key, incident in self.unpublished.items()}

    def _add(self, burst: Burst, context: Context) -> None:
        adrift = f"{burst.group}/{ADRIFT}"
        if burst.subject == adrift:
            burst = replace(burst, subject=self._subject_before(burst) or adrift)
        near = self._near(burst)
        if burst.is_echo and not all(each.burst.is_echo for each in near):
            return
        echoes = [each for each in near if each.burst.is_echo and not burst.is_echo]
        parts = [each for each in near if each.meets(burst) and each not in echoes]
        if burst.subject != adrift:
            parts += [each for each in self._near(replace(burst, subject=adrift)) if burst.goes_on_in(each.burst)]
        incident = _joined(burst, parts, echoes, context)
        is_same = len(parts) == 1 and not echoes and parts[0].fault_id == incident.fault_id
        if is_same and (parts[0].lines, parts[0].burst.lead) == (incident.lines, incident.burst.lead):
            return
        self._store(incident, [*parts, *echoes])
        if is_same and _timeless(parts[0].burst) == _timeless(incident.burst):
            self.unpublished[incident.fault_id] = incident
        else:
            self._publish("updated" if parts or echoes else "detected", incident, context)

    def _near(self, burst: Burst) -> Collection[Incident]:
        return {each.fault_id: each for key in _weeks(burst, WEEK) for each in self.by_week.get(key, ())}.values()

    def _subject_before(self, adrift: Burst) -> str | None:
        """It looks through all incidents, which is rare: a log must begin in the middle of one."""
        prefix = f"{adrift.node}/{adrift.group}/"
        own = (each.burst for key, some in self.by_week.items() if key.startswith(prefix) for each in some)
        before = [(each.began_at, each.subject) for each in own if each.goes_on_in(adrift)]
        return max(before)[1] if before else None

    def _store(self, incident: Incident, replaced: list[Incident]) -> None:
        for old in replaced:
            if old.fault_id in self.unpublished:
                del self.unpublished[old.fault_id]
            for key in _weeks(old.burst):
                self.by_week[key] = [each for each in self.by_week.get(key, ()) if each.fault_id != old.fault_id]
        for key in _weeks(incident.burst):
            self.by_week[key] = [*self.by_week.get(key, ()), incident]
        if len(self.by_week) > MAX_WEEKS:
            ages = {key: max((each.touched_at for each in own), default=0) for key, own in self.by_week.items()}
            for key in sorted(ages, key=lambda key: (ages[key], key))[: MAX_WEEKS // 10 + 1]:
                del self.by_week[key]

    def _publish(self, change: str, incident: Incident, context: Context) -> None:
        if incident.fault_id in self.unpublished:
            del self.unpublished[incident.fault_id]
        burst, lead = incident.burst, incident.burst.lead
        index = self._index(burst.node, burst.pci_address)
        columns: dict[str, Any] = {name: getattr(lead, name) for name in ("kind", "cause", "text", "is_corrected")}
        columns |= {name: getattr(burst, name) for name in ("node", "pci_address", "began_at", "last_at", "is_echo")}
        columns |= {"code": lead.code or None, "description": lead.description, "advice": lead.advice or None}
        columns |= {"fault_id": incident.fault_id, "gpu_index": index, "lines": incident.lines}
        columns |= {"named_job": burst.job, "former_ids": incident.former_ids or None}
        columns |= {"struck_at": burst.struck[0], "struck_until": burst.struck[1], "version": incident.version}
        facts = () if change == "detected" else (incident.lines, lead.kind, lead.code, lead.cause, *incident.former_ids)
        at = burst.struck[0] if change == "detected" else burst.last_at
        summary = sentence(lead.description, lead.cause, burst.node, index, burst.pci_address)
        identity, entity = (incident.fault_id, change, *facts), f"{context.cluster}/{burst.node}"
        context.emit(f"fault.{change}", identity, entity, at / 1000, summary, columns)

    def _note_card(self, card: GpuCard, context: Context) -> None:
        known = self.cards.get(card.node, [])
        is_due = not card.is_sampled or card.node in self.with_gpu_faults
        same = next((each for each in known if each.names == card.names), None)
        if not same or (same.is_sampled and not card.is_sampled):
            self.cards[card.node] = [*(each for each in known[1 - MAX_CARDS :] if each is not same), card]
            if is_due and not (same and card.node in self.with_gpu_faults):
                _announce(card, context)

    def _index(self, node: str, address: str | None) -> int | None:
        """As the view `gpu_addresses`."""
        cards = self.cards.get(node, []) if address else []
        there = [card for card in cards if card.pci_address == address]
        if stated := [card.gpu_index for card in there if card.gpu_index is not None]:
            return max(stated)
        uuids = {card.gpu_uuid for card in there}
        indices = {card.gpu_index for card in cards if card.gpu_uuid in uuids} - {None}
        return indices.pop() if len(indices) == 1 else None


def _announce(card: GpuCard, context: Context) -> None:
    columns = dict(zip(("pci_address", "gpu_uuid", "gpu_index", "minor_number"), card.names, strict=True))
    summary = f"node {card.node} has a GPU at {card.pci_address or f'index {card.gpu_index}'}"
    identity, entity = (context.cluster, "device", card.node, *card.names), f"{context.cluster}/{card.node}"
    context.emit("device.seen", identity, entity, card.at, summary, columns, {"node": card.node})


def _weeks(burst: Burst, margin: int = 0) -> list[str]:
    numbers = range((burst.began_at - margin) // WEEK, (burst.last_at + margin) // WEEK + 1)
    return [f"{burst.node}/{burst.subject}/{number}" for number in numbers]


def _timeless(burst: Burst) -> Burst:
    return replace(burst, last_at=0, victims=[], spans={burst.lead.gravity: (burst.struck[0], 0)})


def _joined(burst: Burst, parts: list[Incident], echoes: list[Incident], context: Context) -> Incident:
    fresh = set(burst.marks)
    for part in parts:
        fresh = part.lacking(fresh)
    bursts = [burst, *(part.burst for part in parts)]
    # Lines that are all read again count as they do now, since the site's patterns may have changed.
    again = set(burst.marks)
    judged = [burst, *(part.burst for part in parts if part.unmarked or not again.issuperset(array("Q", part.marks)))]
    lead: Lead = min(each.lead for each in judged)
    began_at, last_at = min(each.began_at for each in bursts), max(each.last_at for each in bursts)
    whole = replace(burst, began_at=began_at, last_at=last_at, lead=lead, marks=[], spans={})
    whole.pci_address, whole.job = _known(each.pci_address for each in bursts), _known(each.job for each in bursts)
    whole.victims = sorted({pid for each in bursts for pid in each.victims})[-VICTIMS:]
    for grave, span in sorted(pair for each in judged for pair in each.spans.items()):
        whole.extend(grave, *span)
    fault_id = event_id(context.cluster, "fault", burst.node, burst.subject, began_at)
    former = {name for each in (*parts, *echoes) for name in (each.fault_id, *each.former_ids)} - {fault_id}
    marks = sorted(fresh.union(*(array("Q", part.marks) for part in parts)))
    edges = [second for part in parts for second in part.unmarked or ()]
    edges += [marks[EDGE] >> 32, marks[-EDGE] >> 32] if len(marks) > 2 * EDGE else []
    unmarked = (min(edges), max(edges)) if edges else None
    kept = array("Q", (mark for mark in marks if not (unmarked and unmarked[0] < mark >> 32 < unmarked[1])))
    lines = len(fresh) + sum(part.lines for part in parts)
    version = 1 + sum(part.version for part in parts)
    return Incident(fault_id, whole, lines, kept.tobytes(), unmarked, sorted(former), context.read_at, version)


def _known(values: Iterable[str | None]) -> str | None:
    return max((value for value in values if value is not None), default=None)
