"""The `[[oversubscription]]` sections of the config file."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from jobtide.billing.audit.evidence import Oversubscription
from jobtide.config.section import Name, Section

Holders = Annotated[float, Field(ge=1, le=1e6)]


class OversubscriptionSettings(Section):
    cluster: Name | None = None
    partition: Name | None = None
    cpus: Holders = 1
    gpus: Holders = 1

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not self.model_fields_set & {"cpus", "gpus"}:
            raise ValueError("needs cpus, gpus or both: how many jobs may hold one at a time")
        return self

    def compiled(self) -> Oversubscription:
        return Oversubscription(self.cluster, self.partition, self.cpus, self.gpus)
