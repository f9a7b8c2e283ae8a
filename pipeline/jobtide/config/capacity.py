"""The sections `[[capacity]]`."""

from itertools import combinations
from typing import Annotated, Self

from pydantic import Field, model_validator

from jobtide.analysis.capacity import Capacity
from jobtide.config.billing import Dated
from jobtide.config.section import Name

Count = Annotated[int, Field(ge=0, le=10**9)]


class CapacitySettings(Dated):
    cluster: Name
    partition: Name | None = None
    cpus: Count | None = None
    gpus: Count | None = None

    @model_validator(mode="after")
    def _has_a_size(self) -> Self:
        if self.cpus is None and self.gpus is None:
            raise ValueError("give cpus, gpus or both")
        return self

    def compiled(self) -> Capacity:
        return Capacity(**dict(self))


def without_overlaps(sections: list[CapacitySettings]) -> list[CapacitySettings]:
    for one, other in combinations(sections, 2):
        is_alike = (one.cluster, (one.partition or "").lower()) == (other.cluster, (other.partition or "").lower())
        if is_alike and not any(a.until and b.since and a.until <= b.since for a, b in ((one, other), (other, one))):
            raise ValueError(f"two sections for {one.partition or one.cluster} overlap: end the earlier with until")
    return sections
