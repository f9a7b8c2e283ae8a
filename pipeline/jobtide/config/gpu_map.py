"""The `[[gpu_map]]` sections of the config file."""

import re
from typing import Annotated, Self

from pydantic import BeforeValidator, model_validator

from jobtide.config.section import Name, Section
from jobtide.lake.gpu_map import Mapped
from jobtide.model.conditions import listed
from jobtide.model.samples import short_host
from jobtide.parsing import host_lists


def _names(value: object) -> list[str]:
    text = re.sub(r"\s*,\s*", ",", ",".join(map(str, listed(value))).strip())
    if not (names := host_lists.expand(text)):
        raise ValueError('name some nodes, such as "gpu[01-04]" or "*"')
    return list(map(short_host, names))


def _devices(value: object) -> list[str]:
    devices = [str(each).strip().lower() for each in listed(value)]
    is_list = devices and all(re.fullmatch(r"(0|[1-9]\d{0,3})(:(0|[1-9]\d{0,3}))?", each) for each in devices)
    if not (is_list or devices in (["index"], ["minor"])):
        raise ValueError(
            'expected "index", "minor", or the exporter\'s indices, such as [2, 3, 0, 1] or [0, "1:7", "1:8"]'
        )
    if len(set(devices)) < len(devices):
        raise ValueError("a GPU is listed twice")
    return devices


class GpuMapSettings(Section):
    nodes: Annotated[list[str], BeforeValidator(_names)]
    cluster: Name | None = None
    order: Annotated[list[str], BeforeValidator(_devices)] | None = None
    host: Name | None = None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not (self.order or self.host):
            raise ValueError("needs order, host or both")
        if self.host and (len(self.nodes) > 1 or "*" in self.nodes[0]):
            raise ValueError("with host, nodes must name one node")
        return self

    def compiled(self) -> list[Mapped]:
        return [Mapped(self.cluster, node, self.host and short_host(self.host), self.order) for node in self.nodes]
