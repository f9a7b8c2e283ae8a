"""What a scheduler allows its users and accounts, and how much of that they use."""

from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from jobtide.model.forgotten import Forgotten
from jobtide.model.observations import Observation


class Holder(Struct, frozen=True, array_like=True):
    account: str | None = None
    user_name: str | None = None
    partition: str | None = None
    qos: str | None = None

    def without(self, forgotten: Forgotten, at: float) -> Self:
        return replace(self, user_name=forgotten.name(self.user_name, at))


class Limit(Struct, frozen=True, array_like=True):
    blocks_as: str
    allowed: float | None
    used: float | None


class FairShare(Struct, frozen=True, array_like=True):
    shares: int | None
    allotted_share: float
    usage: float
    usage_share: float
    fair_share: float | None


class QuotaReport(Observation):
    """All the limits that a holder has."""

    holder: Holder
    as_of: float
    limits: dict[str, Limit]  # by name
    share: FairShare | None = None

    @property
    def owners(self) -> list[str | None]:
        return [self.holder.user_name]

    def without(self, forgotten: Forgotten) -> Self:
        return replace(self, holder=self.holder.without(forgotten, self.as_of))
