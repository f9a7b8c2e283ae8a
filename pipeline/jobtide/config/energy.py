"""The `[[energy]]` sections of the config file."""

from typing import Annotated, Literal

from pydantic import Field

from jobtide.analysis.energy import Factors
from jobtide.config.billing import Dated
from jobtide.config.section import Name


class EnergySettings(Dated):
    cluster: Name | None = None
    price_per_kwh: Annotated[float, Field(ge=0, le=10**6)] | None = None
    co2e_kg_per_kwh: Annotated[float, Field(ge=0, le=5)] | None = None  # a figure in grams would pass otherwise
    pue: Annotated[float, Field(ge=1, le=5)] = 1
    metered_by: Literal["node", "job"] | None = None

    def compiled(self) -> Factors:
        return Factors(**dict(self))
