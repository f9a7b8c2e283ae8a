"""Replaces user names with keyed pseudonyms."""

import hmac

from jobtide.model.events import Event
from jobtide.model.forgotten import PERSON_COLUMNS, is_pseudonym


def pseudonym(name: str, key: bytes) -> str:
    return "u-" + hmac.new(key, name.encode(), "sha256").hexdigest()[:16]


def fingerprint(key: bytes | None) -> str | None:
    """Tells keys apart, and reveals no more of one than a pseudonym does."""
    return hmac.new(key, b"the fingerprint of a key", "sha256").hexdigest()[:32] if key else None


def pseudonymise(events: list[Event], key: bytes | None) -> list[Event]:
    """Also takes the rows of `jobs`."""
    if key is None:
        return events
    for event in events:
        for column in PERSON_COLUMNS:
            if (name := event.get(column)) and not is_pseudonym(name):  # a forgotten person has one already
                event[column] = pseudonym(name, key)
                if event.get("type", "").startswith("config."):
                    event["name"] = event["name"].replace(f"[{name}]", f"[{event[column]}]")
        if event.get("lists_users"):
            event["old_value"] = event["value"] = None
        if event.get("text"):
            event["text"] = None  # rejected input and a line of a log may name anyone
    return events
