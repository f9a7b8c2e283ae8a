"""Replaces user names with keyed pseudonyms."""

import hmac

from jobtide.model.events import Event


def pseudonymise(events: list[Event], key: bytes | None) -> list[Event]:
    if key is None:
        return events
    for event in events:
        for column in ("user_name", "owner", "ended_by"):
            if name := event.get(column):
                event[column] = "u-" + hmac.new(key, name.encode(), "sha256").hexdigest()[:16]
                if event["type"].startswith("config."):
                    event["name"] = event["name"].replace(f"[{name}]", f"[{event[column]}]")
        if event.get("lists_users"):
            event["old_value"] = event["value"] = None
        if event.get("text"):
            event["text"] = None  # rejected input may name anyone
    return events
