"""What follows one kind of entity in one cluster."""

from typing import Any, ClassVar, Self

import msgspec

from jobtide.changes.context import Context
from jobtide.changes.tracked import Table
from jobtide.model.observations import Observation


class Tracker(msgspec.Struct):
    """Its fields are its whole state, and are stored as they are: a new one needs a default."""

    key: ClassVar[str]  # its name in stored state
    follows: ClassVar[tuple[type[Observation], ...]]

    def observe(self, observation: Any, context: Context) -> None:
        raise NotImplementedError

    def tables(self) -> dict[str, Table]:
        """The fields that are checkpointed by their changes, by name."""
        return {}

    def without_tables(self) -> Self:
        return self
