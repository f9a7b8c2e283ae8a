"""The people whom a lake has forgotten. Their logins and uids are stored only as salted hashes."""

import hashlib
import re
from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import Any

import msgspec

from jobtide.model.events import Event, family_of

PERSON_COLUMNS = ("user_name", "owner", "ended_by")
ERASED_COLUMNS = ("name", *PERSON_COLUMNS)
# The columns that may hold a login as part of a text, by family.
TEXT_COLUMNS = {
    "alert": ("summary", "subject"),
    "config": ("name", "old_value", "value"),
    "fault": ("text", "code", "description", "summary"),
    "source": ("summary", "reason", "file", "text"),
}
# The first of these that an event has is compared with `Person.until`.
TIME_COLUMNS = ("submitted_at", "started_at", "allocated_at", "fired_at", "occurred_at")
STAND_IN_MARKS = "~^!+"  # no login starts with one of these
PSEUDONYM = "u-[0-9a-f]{16}"
SHORTEST_UID = 3  # digits. Shorter ones belong to the system, and have no room for a stand-in

_WORD = re.compile(rf"[{STAND_IN_MARKS}]?\w+(?:[.-]\w+)*|[{STAND_IN_MARKS}]")
_PART = re.compile(r"[^\W_]+")
_ADDRESS = re.compile(r"\w+(?:[.@\\-]\w+)+")  # a login may include its domain


def is_pseudonym(name: str) -> bool:
    return bool(re.fullmatch(PSEUDONYM, name))


def are_different(one: str | None, other: str | None) -> bool:
    """Returns whether two names are known to be two people's. A pseudonym may stand for any login."""
    return bool(one and other and one != other and is_pseudonym(one) == is_pseudonym(other))


class Person(msgspec.Struct):
    pseudonym: str
    stand_in: str  # replaces the login in raw input, where lengths must not change
    digests: list[str]  # of the login, and of its keyed pseudonym
    until: float  # later jobs under the login are someone else's
    # By digest, a stand-in that starts with 0, as no uid does. None if the uids were not looked for.
    uids: dict[str, str] | None = None


class Forgotten(msgspec.Struct, dict=True):
    salt: str = ""
    people: list[Person] = []  # in the order in which they were forgotten

    def __len__(self) -> int:
        return len(self.people)

    def digest(self, name: str) -> str:
        return _digest(self.salt, name)

    def person(self, name: str | None, at: float = 0) -> Person | None:
        """Returns whom this name meant at that time, if they are forgotten."""
        return next((person for person in self.holders(name) if at <= person.until), None) if name else None

    def holders(self, name: str) -> list[Person]:
        """A login may have been given to several people in turn."""
        return self._by_name.get(name) or self._by_name.get(self.digest(name), [])

    def name(self, name: str | None, at: float = 0) -> str | None:
        if person := self.person(name, at):
            return person.pseudonym
        return None if name in self._by_name else name  # a stand-in for a later holder of the login

    def canceller(self, name: str | None, at: float = 0) -> str | None:
        """Like `name`, for whoever ended a job, who may be given as a uid."""
        holders = self.holders_of_uid(name) if name and name.isdecimal() else []
        return next((person.pseudonym for person in holders if at <= person.until), None) or self.name(name, at)

    def holders_of_uid(self, uid: str) -> list[Person]:
        return self._by_uid.get(uid) or self._by_uid.get(self.digest(uid), [])

    def hides_uid(self, uid: str | None, owner: str | None) -> bool:
        """Returns whether a uid must not be kept beside this pseudonym."""
        return len(uid or "") >= SHORTEST_UID and owner in self._without_uids

    def in_text(self, text: str, at: float = 0) -> str:
        """Replaces each word that is a forgotten login."""
        for pattern in (_ADDRESS, _WORD):
            text = pattern.sub(lambda word: self.name(word[0], at) or word[0], text)
        return text

    def in_path(self, text: str) -> str:
        """Also replaces a login that is part of a file's name, as in user-ana.log."""
        return _PART.sub(lambda part: self.name(part[0]) or part[0], self.in_text(text))

    def in_values(self, value: Any) -> Any:
        """Replaces the logins in all the strings of nested lists and dictionaries."""
        if isinstance(value, dict):
            return {key: self.in_values(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self.in_values(each) for each in value]
        return self.in_text(value) if isinstance(value, str) else value

    def logins_among(self, words: Iterable[str]) -> list[str]:
        return [word for word in words if self.digest(word) in self._by_name]

    def in_event(self, event: Event) -> Event:
        """Returns the event without these people. It also takes a row of a view, which has no type."""
        family = family_of(event) if "type" in event else None
        is_dated = family not in ("config", "fault", "source")
        at = next((event[name] / 1000 for name in TIME_COLUMNS if is_dated and event.get(name)), 0)
        changes = {column: self.name(event[column], at) for column in PERSON_COLUMNS if event.get(column)}
        if event.get("ended_by"):
            changes["ended_by"] = self.canceller(event["ended_by"], at)
        is_theirs = changes.get("user_name") != event.get("user_name")
        if is_theirs and "run_key" in event and event.get("name"):
            changes["name"] = None
        if family == "config":
            has_text = is_theirs or event.get("lists_users")
        else:
            has_text = is_theirs or not event.get("user_name")
        for column in TEXT_COLUMNS.get(family or "", ()) if has_text else ():
            if text := event.get(column):
                changes[column] = self.in_path(text) if family in ("fault", "source") else self.in_text(text, at)
        # Rejected input may be anyone's.
        text = event.get("text") if family == "source" else None
        if text and (changes["text"] != text or event["observed_at"] <= self._last_until * 1000):
            changes["text"] = None
        return event | changes

    @cached_property
    def _by_name(self) -> dict[str, list[Person]]:
        """By stand-in and by digest."""
        found: dict[str, list[Person]] = {}
        for person in self.people:
            for name in (person.stand_in, *person.digests):
                found.setdefault(name, []).append(person)
        return found

    @cached_property
    def _by_uid(self) -> dict[str, list[Person]]:
        found: dict[str, list[Person]] = {}
        for person in self.people:
            for digest, stand_in in (person.uids or {}).items():
                found.setdefault(digest, []).append(person)
                found.setdefault(stand_in, []).append(person)
        return found

    @cached_property
    def _without_uids(self) -> set[str]:
        return {person.pseudonym for person in self.people if person.uids is not None}

    @cached_property
    def _last_until(self) -> float:
        return max((person.until for person in self.people), default=0)


@lru_cache(1 << 16)
def _digest(salt: str, name: str) -> str:
    return hashlib.blake2b(name.encode(errors="replace"), digest_size=16, key=salt.encode()).hexdigest()
