"""The alert role's database. It holds the engine's state, and each alert until all its destinations have it.

Both change in one transaction, and nothing is sent before that. So a crash never makes the engine emit an alert twice.
"""

import sqlite3
import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from jobtide.alerts.silence import Silence
from jobtide.model.events import Event
from jobtide_connectors import clock
from jobtide_connectors.database import open_database
from jobtide_connectors.errors import Damaged

VERSION = 1
PUBLISH = ""  # the route name that means the alert topic, or the lake
_HELD = "(silenced)"  # the route name under which an open alert waits for its silence to end
_SILENCE = "silence/"
IF_DAMAGED = "start `jobtide run`, which sets it aside and takes over the open alerts from the lake"
_TABLES = """
CREATE TABLE IF NOT EXISTS saved (name TEXT PRIMARY KEY, value);
CREATE TABLE IF NOT EXISTS queue (id INTEGER PRIMARY KEY AUTOINCREMENT, route TEXT, alert BLOB, queued_at REAL);
CREATE INDEX IF NOT EXISTS queue_by_route ON queue (route, id);
CREATE TABLE IF NOT EXISTS open (entity TEXT, route TEXT, alert BLOB, PRIMARY KEY (entity, route))
"""
_WAITING = """
SELECT id, alert, queued_at FROM queue
WHERE route = ? AND id NOT IN (SELECT value FROM json_each(?)) ORDER BY id LIMIT ?
"""
Routed = Iterable[tuple[Event, Sequence[str]]]  # each alert with the names of its routes


class Queued(NamedTuple):
    id: int
    alert: Event
    queued_at: float


class Outbox:
    def __init__(self, path: Path) -> None:
        self._database, self._lock = open_database(path, _TABLES, VERSION, IF_DAMAGED), threading.Lock()

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def _execute(self, statement: str, *values: object) -> list[Any]:
        with self._lock, self._database as database:
            return database.execute(statement, values).fetchall()

    def check(self) -> None:
        """Reads the whole file. Raises sqlite3.Error or Damaged."""
        if (verdict := self._execute("PRAGMA quick_check(1)")[0][0]) != "ok":
            raise Damaged(" ".join(verdict.split()))

    def saved(self, name: str) -> bytes | None:
        rows = self._execute("SELECT value FROM saved WHERE name = ?", name)
        return rows[0][0] if rows else None

    def commit(self, state: Mapping[str, bytes], alerts: Routed = (), unsilenced: Routed = ()) -> None:
        """Saves the state and queues each alert for its routes. A resolution goes to the routes that got the alert."""
        with self._lock, self._database as database:
            database.executemany("REPLACE INTO saved VALUES (?, ?)", state.items())
            for alert, routes in alerts:
                entity, packed = alert["entity"], msgspec.json.encode(alert)
                if alert["type"] == "alert.resolved":
                    routes = [to for (to,) in database.execute("SELECT route FROM open WHERE entity = ?", [entity])]
                    database.execute("DELETE FROM open WHERE entity = ?", [entity])
                elif alert["type"] == "alert.fired":
                    self._open(entity, packed, routes := [_HELD] if alert.get("silence_id") else routes)
                elif alert.get("silence_id"):
                    routes = []
                self._queue(packed, [PUBLISH, *(to for to in routes if to != _HELD)])
            for alert, routes in unsilenced:
                entity, packed = alert["entity"], msgspec.json.encode(alert | {"silence_id": None})
                if database.execute("DELETE FROM open WHERE entity = ? AND route = ?", [entity, _HELD]).rowcount:
                    self._open(entity, packed, routes)
                    self._queue(packed, routes)

    def post(self, route: str, messages: Iterable[Event], state: Mapping[str, bytes]) -> None:
        """Queues messages that are not published, together with the state that says so."""
        with self._lock, self._database as database:
            database.executemany("REPLACE INTO saved VALUES (?, ?)", state.items())
            for message in messages:
                self._queue(msgspec.json.encode(message), [route])

    def take_over(self, still_open: Routed, resolved: Iterable[Event]) -> None:
        """Notes which alerts the routes have had, so that they get the right resolutions. It queues nothing."""
        with self._lock, self._database as database:
            database.executemany("DELETE FROM open WHERE entity = ?", [(each["entity"],) for each in resolved])
            for alert, routes in still_open:
                self._open(alert["entity"], msgspec.json.encode(alert), [_HELD] if alert.get("silence_id") else routes)

    def _open(self, entity: str, packed: bytes, routes: Iterable[str]) -> None:
        self._database.executemany("REPLACE INTO open VALUES (?, ?, ?)", [(entity, to, packed) for to in routes])

    def _queue(self, packed: bytes, routes: Iterable[str]) -> None:
        rows = [(to, packed, clock.now()) for to in routes]
        self._database.executemany("INSERT INTO queue (route, alert, queued_at) VALUES (?, ?, ?)", rows)

    def silenced(self) -> list[Event]:
        return self.still_open(_HELD)

    def silences(self) -> list[Silence]:
        with self._lock:
            return silences_in(self._database)

    def add_silence(self, silence: Silence) -> None:
        self.commit({_SILENCE + silence.id: msgspec.json.encode(silence)})

    def remove_silence(self, silence: Silence) -> None:
        self._execute("DELETE FROM saved WHERE name = ?", _SILENCE + silence.id)

    def hide_logins(self, pseudonym_key: bytes) -> None:
        """Rewrites the silences that were added without pseudonyms, and leaves no trace of what they were."""
        if changed := [hidden for each in self.silences() if (hidden := each.under_pseudonyms(pseudonym_key)) != each]:
            for silence in changed:
                self.add_silence(silence)
            self._execute("VACUUM")

    def waiting(self, route: str, most: int = -1, skipped: Sequence[int] = ()) -> list[Queued]:
        rows = self._execute(_WAITING, route, msgspec.json.encode(skipped).decode(), most)
        return [Queued(number, msgspec.json.decode(alert), at) for number, alert, at in rows]

    def length(self, route: str) -> int:
        return int(self._execute("SELECT count(*) FROM queue WHERE route = ?", route)[0][0])

    def release(self, route: str, through: int) -> None:
        self._execute("DELETE FROM queue WHERE route = ? AND id <= ?", route, through)

    def remove(self, done: Iterable[Queued]) -> None:
        with self._lock, self._database as database:
            database.executemany("DELETE FROM queue WHERE id = ?", [(each.id,) for each in done])

    def still_open(self, route: str) -> list[Event]:
        rows = self._execute("SELECT alert FROM open WHERE route = ?", route)
        return [msgspec.json.decode(alert) for (alert,) in rows]

    def rewrite_alerts(self, change: Callable[[Event], Event]) -> None:
        """Changes every stored alert, and leaves no trace of what it was."""
        with self._lock, self._database as database:
            for table in ("queue", "open"):
                for row, alert in database.execute(f"SELECT rowid, alert FROM {table}").fetchall():
                    packed = msgspec.json.encode(change(msgspec.json.decode(alert)))
                    database.execute(f"UPDATE {table} SET alert = ? WHERE rowid = ?", [packed, row])
        self._execute("VACUUM")

    def keep_only(self, routes: Collection[str]) -> dict[str, int]:
        """Removes all other routes. Returns how many queued alerts each removed route had."""
        kept = {PUBLISH, _HELD, *routes}
        with self._lock, self._database as database:
            counts = dict(database.execute("SELECT route, count(*) FROM queue GROUP BY 1"))
            for gone in {*counts, *(to for (to,) in database.execute("SELECT route FROM open"))} - kept:
                database.execute("DELETE FROM queue WHERE route = ?", [gone])
                database.execute("DELETE FROM open WHERE route = ?", [gone])
        return {route: count for route, count in counts.items() if route not in kept}


def silences_in(database: sqlite3.Connection) -> list[Silence]:
    rows = database.execute("SELECT value FROM saved WHERE name GLOB ?", [f"{_SILENCE}*"]).fetchall()
    return sorted((msgspec.json.decode(value, type=Silence) for (value,) in rows), key=lambda each: each.since)
