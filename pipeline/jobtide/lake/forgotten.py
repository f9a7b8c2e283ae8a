"""The lake's list of forgotten people, which keeps them out of all events that are written later."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path

import msgspec

from jobtide.core.privacy import is_pseudonym
from jobtide.lake.layout import Lake, sync
from jobtide.lake.sql import quoted
from jobtide.model.events import Event
from jobtide.model.forgotten import Forgotten
from jobtide_connectors.database import open_to_read
from jobtide_connectors.errors import JobtideError, UsageError

FORGOTTEN = "forgotten"  # a key in the ledger and in the alerts' database: see `erased_from`
_NAME_IN_ID = ("job.updated", "job.usage")
_FACTS = ("run_key", "type", "revision", "to_state", "max_rss_bytes", "cpu_seconds")


def read(lake: Lake) -> Forgotten:
    try:
        return msgspec.json.decode(lake.forgotten.read_bytes(), type=Forgotten)
    except FileNotFoundError:
        return Forgotten()
    except ValueError as error:
        raise JobtideError(
            f"{lake.forgotten} is damaged ({error}): copy it back from a backup, or forgotten names would return"
        ) from None


def version(lake: Lake) -> bytes:
    """Returns a value that changes whenever someone is forgotten."""
    return lake.forgotten.read_bytes() if lake.forgotten.exists() else b""


def write(lake: Lake, forgotten: Forgotten) -> None:
    """Only the lake's owner may read it, since a guessed login can be checked against it."""
    if forgotten:
        lake.replace(lake.forgotten, msgspec.json.encode(forgotten), 0o600)
        sync(lake.root)


def check_has_no_key(lake: Lake) -> None:
    """For a command without a pseudonym key. Raises if the lake's newest jobs have keyed pseudonyms."""
    import pyarrow.parquet as pq

    random = {person.pseudonym for person in read(lake).people}
    for path in reversed(lake.files("job")[-20:]):
        with suppress(OSError, ValueError):  # `verify` reports it
            if names := set(pq.ParquetFile(path).read(["user_name"])["user_name"].unique().to_pylist()) - {
                None,
                *random,
            }:
                if all(map(is_pseudonym, names)):
                    raise UsageError(
                        "this lake has pseudonyms in place of user names: give the --config with their key"
                    )
                return


def erased_from(database: Path) -> int:
    """Returns how many of the forgotten people the role that owns this database knows of."""
    with suppress(sqlite3.Error), closing(open_to_read(database)) as opened:
        return max(
            (int(n) for (n,) in opened.execute("SELECT value FROM saved WHERE name = ?", [FORGOTTEN])), default=0
        )
    return 0


class EventFilter:
    def __init__(self, lake: Lake) -> None:
        self._lake, self.forgotten = lake, read(lake)
        self._pseudonyms = {person.pseudonym for person in self.forgotten.people}

    def __call__(self, events: Iterable[Event]) -> Iterable[Event]:
        return self._filtered(events) if self.forgotten else events

    def _filtered(self, events: Iterable[Event]) -> Iterator[Event]:
        """Some ids are built from a job's name. Without it, an event that the lake has would come back as new."""
        for event in map(self.forgotten.in_event, events):
            has_new_id = event["type"] in _NAME_IN_ID and event["user_name"] in self._pseudonyms
            if not (has_new_id and tuple(map(event.get, _FACTS)) in self._stored):
                yield event

    @cached_property
    def _stored(self) -> set[tuple[object, ...]]:
        from jobtide.lake.reader import Reader

        names = ", ".join(map(quoted, self._pseudonyms))
        query = f"SELECT {', '.join(_FACTS)} FROM job_events WHERE type IN {_NAME_IN_ID} AND user_name IN ({names})"
        return {tuple(row.values()) for row in Reader(self._lake).fetch(query)}
