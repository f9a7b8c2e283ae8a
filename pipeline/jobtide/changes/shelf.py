"""Where jobs are kept once no poll lists them. Nothing is forgotten, so a late report always meets its job."""

from collections.abc import Callable, Iterable

import msgspec


class Stored(msgspec.Struct, array_like=True, gc=False):
    """A job's encoded attempts. They take a tenth of the memory, and the GC and checkpoints need not traverse them."""

    ended_at: float  # infinite while it is alive
    changed_at: float
    packed: bytes  # the attempts; under a display id, the raw id that has them


Shelved = tuple[str, float, float, bytes]  # the cluster and the job's id with a slash between, and the fields of Stored


class Shelf:
    """This one is in memory, for small input. A pipeline's is on disk."""

    def __init__(self) -> None:
        self._entries: dict[str, Stored] = {}

    def get(self, key: str) -> Stored | None:
        return self._entries.get(key)

    def known(self, keys: list[str]) -> list[str]:
        return list(filter(self.get, keys))

    def put(self, entries: Iterable[Shelved]) -> None:
        self._entries |= {key: Stored(*fields) for key, *fields in entries}  # type: ignore[arg-type]

    def rewrite(self, change: Callable[[bytes], bytes]) -> None:
        for stored in self._entries.values():
            stored.packed = change(stored.packed)
