"""Replaces user names with keyed pseudonyms."""

import hmac
import re

from jobtide.model.events import Event
from jobtide.model.forgotten import PERSON_COLUMNS


def pseudonym(name: str, key: bytes) -> str:
    return "u-" + hmac.new(key, name.encode(), "sha256").hexdigest()[:16]


def is_pseudonym(name: str) -> bool:
    return bool(re.fullmatch(r"u-[0-9a-f]{16}", name))


def pseudonymise(events: list[Event], key: bytes | None) -> list[Event]:
    if key is None:
        return events
    for event in events:
        for column in PERSON_COLUMNS:
            if (name := event.get(column)) and not is_pseudonym(name):  # a forgotten person has one already
                event[column] = pseudonym(name, key)
                if event["type"].startswith("config."):
                    event["name"] = event["name"].replace(f"[{name}]", f"[{event[column]}]")
        if event.get("lists_users"):
            event["old_value"] = event["value"] = None
        if event.get("text"):
            event["text"] = None  # rejected input may name anyone
    return events
