"""A dictionary that records which entries have changed, so that a checkpoint only needs to store those."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self, TypeVar

V = TypeVar("V")


class Tracked(dict[str, V]):
    """Change it only by assignment, `del` and `|=`. A value that is changed in place must be assigned again."""

    changed: set[str] | None = None  # None means that everything has changed, as before the first checkpoint

    def __setitem__(self, key: str, value: V) -> None:
        dict.__setitem__(self, key, value)
        if self.changed is not None:
            self.changed.add(key)

    def __delitem__(self, key: str) -> None:
        dict.__delitem__(self, key)
        if self.changed is not None:
            self.changed.add(key)
            if len(self.changed) > 2 * len(self):
                self.changed = None

    def __ior__(self, entries: Mapping[str, V]) -> Self:  # type: ignore[override,misc]
        for key, value in entries.items():
            if self.get(key) != value:
                self[key] = value
        return self


class Table(NamedTuple):
    """A part of a tracker's state that grows with the cluster."""

    entries: Tracked[Any]
    value_type: type

    @classmethod
    def of(cls, entries: dict[str, V], value_type: type[V]) -> "Table":
        """Takes a field that is declared as a plain dictionary, for storage, but holds a `Tracked`."""
        assert isinstance(entries, Tracked)
        return cls(entries, value_type)
