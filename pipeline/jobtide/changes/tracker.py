"""The base class of trackers. Each tracks one kind of entity in one cluster."""

from typing import Any, ClassVar, Self

import msgspec
from msgspec.structs import replace

from jobtide.changes.context import Context
from jobtide.changes.tracked import Table, Tracked
from jobtide.model.forgotten import Forgotten
from jobtide.model.observations import Observation


class Tracker(msgspec.Struct):
    """Its fields are its entire state and are stored directly, so a new field needs a default."""

    key: ClassVar[str]  # its name in stored state
    follows: ClassVar[tuple[type[Observation], ...]]
    growing: ClassVar[dict[str, type]] = {}  # the dictionaries that grow with a cluster, and the types of their values

    def __post_init__(self) -> None:
        for name in self.growing:
            setattr(self, name, Tracked(getattr(self, name)))

    def observe(self, observation: Any, context: Context) -> None:
        raise NotImplementedError

    def forget(self, forgotten: Forgotten) -> None:
        """Changes the state to what it would be if every observation had come `without` these people."""

    def tables(self) -> dict[str, Table]:
        """Returns, by name, the fields of which a checkpoint stores only the changes."""
        return {name: Table.of(getattr(self, name), kind) for name, kind in self.growing.items()}

    def without_tables(self) -> Self:
        return replace(self, **{name: {} for name in self.growing})
