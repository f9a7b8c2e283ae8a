"""Parses the replies of Prometheus's `query` and `query_range`."""

import re
from collections.abc import Iterator
from functools import partial

import msgspec

from jobtide.model.observations import Failed, Notice, Observation, Rejected
from jobtide.model.samples import TELEMETRY
from jobtide.parsing.format import Format, Framing, Snapshot
from jobtide.telemetry.exporters import Labelled, Points, by_gpu, is_read
from jobtide.wording import some

_SIGNATURE = re.compile(
    rb'^\{\s*+"status": ?"(?:success",\s*+"(?:data|isPartial|warnings)|error",\s*+"errorType)"|"resultType": ?"', re.M
)
_NUMBERS = msgspec.json.Decoder(list[float], strict=False)  # the values are strings
_NAMELESS = "the series have no __name__, so their unit is unknown: query the metrics without a function around them"


class Series(msgspec.Struct):
    metric: dict[str, str] = {}
    values: msgspec.Raw = msgspec.Raw()
    value: msgspec.Raw = msgspec.Raw()  # of an instant query


class Data(msgspec.Struct):
    result: list[Series] = []


class Reply(msgspec.Struct):
    status: str = "success"
    error: str = ""
    warnings: list[str] = []
    data: Data | None = None


def decode(data: bytes) -> Reply:
    try:
        return msgspec.json.decode(data, type=Reply)
    except msgspec.DecodeError as error:
        raise ValueError(f"not a complete reply of Prometheus: {error}") from None


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    return observations(decode(snapshot.data), snapshot)


def observations(reply: Reply, snapshot: Snapshot) -> Iterator[Observation]:
    if reply.status != "success" or reply.data is None:
        yield Failed(f"Prometheus answered with an error: {reply.error[:200] or 'no data'}")
        return
    yield from (Notice("Prometheus warned that the reply may be incomplete", each[:200]) for each in reply.warnings)
    named = [(each.metric.pop("__name__", ""), each) for each in reply.data.result]
    found = [Labelled(name, each.metric, partial(_points, name, each)) for name, each in named if is_read(name)]
    if "" in (names := {name for name, _ in named}):
        yield Rejected(_NAMELESS)
    elif names and not found:
        yield Rejected(
            f"the reply has no metric of a GPU's utilization, memory, power or energy, only {some(sorted(names), 3)}"
        )
    yield from by_gpu(found, snapshot)


def _points(name: str, series: Series) -> Points:
    """The pairs are read as one flat list, which is twice as fast."""
    try:
        flat = _NUMBERS.decode(b"[%s]" % bytes(series.values or series.value).translate(None, b"[]"))
    except msgspec.DecodeError as error:
        raise ValueError(f"cannot read the values of {name}: {error}") from None
    if len(flat) % 2:
        raise ValueError(f"cannot read the values of {name}: expected pairs of a time and a value")
    return flat[::2], flat[1::2]


FORMAT = Format("prometheus", TELEMETRY, _SIGNATURE, parse, Framing.JSON)
