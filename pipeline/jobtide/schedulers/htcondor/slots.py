"""Parses `condor_status -json`. Each ad is a slot, and repeats its machine's totals."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from jobtide.model.observations import NodeListing, NodeReport, Observation, Rejected
from jobtide.parsing import documents
from jobtide.parsing.format import PARSE_ERRORS, Format, Framing, Snapshot
from jobtide.parsing.limits import bounded
from jobtide.schedulers.htcondor.ad import MIB, Ad, gpu_ids

SILENT = 660  # seconds: two updates missed at the default interval. The collector drops an ad after 900.


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    machines, is_whole = defaultdict[str, list[Ad]](list), True
    for ad in map(Ad, documents.decode(snapshot.text, list[dict[str, Any]])):
        machines[ad.text("Machine") or (ad.text("Name") or "").rpartition("@")[2]].append(ad)
    newest = max((ad.time("LastHeardFrom") or 0 for slots in machines.values() for ad in slots), default=0)
    for name, slots in machines.items():
        try:
            yield _report(name, slots, snapshot.at or newest or snapshot.captured_at, newest)
        except PARSE_ERRORS as error:
            is_whole = False
            yield Rejected(str(error), text=f"machine {name}")
    yield NodeListing(set(machines), is_whole)


def _report(name: str, slots: list[Ad], at: float, newest: int) -> NodeReport:
    if not name or not any("State" in slot for slot in slots):
        raise ValueError("the ad lacks Machine or State, so it is not a slot's")
    # A dynamic slot may outlive, or be older than, the slot that it was cut from.
    whole = [slot for slot in slots if slot.text("SlotType") != "Dynamic"] or slots
    main = max(whole, key=lambda slot: slot.time("LastHeardFrom") or 0)
    is_off = main.get("Offline") is True and main.get("Absent") is not True
    is_down = main.get("Absent") is True or (not is_off and (main.time("LastHeardFrom") or newest) < newest - SILENT)
    is_draining = main.get("Draining") is True or all(slot.text("State") == "Drained" for slot in whole)
    # A machine may have several startds, as glideins are. Each has its own name, and its own part of the machine.
    startds = {(slot.text("Name") or "").partition("@")[2]: slot for slot in (*whole, main)}
    cpus, gpus, memory = (_sum(startds.values(), f"Total{name}") for name in ("Cpus", "GPUs", "Memory"))
    models, drained_at = _models(whole), main.time("LastDrainStartTime") if is_draining else None
    return NodeReport(
        name,
        at,
        polled=True,
        down=is_down,
        drain=is_draining,
        off=is_off,
        native_state="Drained" if is_draining else None,
        reason="not heard from" if is_down else main.text("DrainReason"),
        reason_at=main.time("LastHeardFrom") if is_down else drained_at,
        cpus=cpus,
        gpus=gpus or (0 if "TotalCpus" in main else None),
        memory_bytes=None if memory is None else bounded(memory * MIB),
        gpu_types=tuple(models) or None,
        gpu_type_counts=tuple(models.values()) if len(models) > 1 else None,
        planned=is_off,
        is_partial=True,
    )


def _sum(ads: Iterable[Ad], name: str) -> int | None:
    known = [number for ad in ads if (number := ad.number(name)) is not None]
    return bounded(sum(known)) if known else None


def _models(slots: list[Ad]) -> dict[str, int]:
    """A partitionable slot describes only its free GPUs, so the models are known only while all of them are."""
    described = {
        name: slot.get(f"GPUs_{name.replace('-', '_')}")
        for slot in slots
        for name in gpu_ids(slot.text("AssignedGPUs"))
    }
    models = [Ad(each).text("DeviceName") if isinstance(each, dict) else None for each in described.values()]
    return dict(sorted(Counter(filter(None, models)).items())) if all(models) else {}


FORMAT = Format(
    "htcondor-slots",
    "htcondor",
    re.compile(rb'"(?:SlotType|TotalSlots|AcceptedWhileDraining|LastHeardFrom|TotalCpus)": ?\S'),
    parse,
    Framing.JSON,
)
