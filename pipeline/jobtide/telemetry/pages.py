"""Parses the page that a GPU exporter serves at /metrics."""

import re
from collections.abc import Iterator
from functools import partial

from prometheus_client.parser import text_string_to_metric_families

from jobtide.model.observations import Notice, Observation, Rejected
from jobtide.model.samples import TELEMETRY
from jobtide.parsing.format import Format, Framing, Snapshot
from jobtide.telemetry.exporters import METRICS, Labelled, Points, by_gpu, is_read

_NAME = re.compile(r"\w*")
_FAMILIES = rb"DCGM_FI_\w+|nvidia_smi_\w+|nvidia_gpu_\w+|" + "|".join(METRICS).encode()
_SIGNATURE = re.compile(rb"^[ \t]*(?:# (?:HELP|TYPE) (?:%s)\b|(?:%s)\{)" % (_FAMILIES, _FAMILIES), re.M | re.I)
_UNDATED = "the page has no `captured` line, so the time of its file is used; --captured-at gives another"
_REPEATED = "there are several pages with no time of their own: put a `captured` line above each"


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    found: dict[tuple[object, ...], Labelled] = {}
    is_dated = True
    for number, line in enumerate(map(str.strip, snapshot.text.split("\n"))):
        # Most lines are of other metrics. Reading one at a time also keeps a bad line from costing the others.
        if not ((name := _NAME.match(line)) and is_read(name[0])):
            continue
        try:
            [[sample]] = (family.samples for family in text_string_to_metric_families(line))
        except (ValueError, IndexError) as error:
            yield Rejected(f"cannot read the sample: {str(error)[:100]}", number, line)
            continue
        is_dated &= bool(sample.timestamp or snapshot.at)
        at = float(sample.timestamp or snapshot.at or snapshot.captured_at)
        if (key := (sample.name, at, *sample.labels.items())) in found and not snapshot.at:
            raise ValueError(_REPEATED)
        found[key] = Labelled(sample.name, sample.labels, partial(_point, at, sample.value))
    if not is_dated:
        yield Notice(_UNDATED, snapshot.origin)
    if not found and not snapshot.resumed:
        yield Rejected("the page has no metric of a GPU's utilization, memory, power or energy")
    yield from by_gpu(found.values(), snapshot)


def _point(at: float, value: float) -> Points:
    return (at,), (value,)


FORMAT = Format("gpu-exporter", TELEMETRY, _SIGNATURE, parse, Framing.LISTING)
