"""Renders an alert's message. Values are inserted into the template, and are never parsed as a template."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from jobtide.model.conditions import listed
from jobtide.model.schemas import TIME_COLUMNS
from jobtide.wording import stamp_millis

SHOWN = 10  # the maximum number of list items in a message
VALUE_LENGTH, LENGTH = 200, 1000
_FIELD = re.compile(r"\{([^{}:]*)(?::([^{}]*))?\}")
_PIECE = re.compile(rf"\[([^\[\]]*\{{[^\[\]]*)\]|{_FIELD.pattern}")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]+")


def fields_of(template: str) -> dict[str, bool]:
    """Returns the template's fields, each with whether it uses `:all`. Raises ValueError for invalid braces."""
    found = _FIELD.findall(template)
    if any(option not in ("", "all") for _, option in found) or re.search("[{}]", _FIELD.sub("", template)):
        raise ValueError("braces must be written {field} or {field:all}")
    return {name: (name, "all") in found for name, _ in found}


def render(template: str, latest: Mapping[str, Any], every: Mapping[str, Sequence[Any]]) -> str:
    """Returns the message as one line. A part in [brackets] is left out if one of its fields is unknown."""

    def value(name: str, option: str | None) -> str:
        items = [_text(name, item) for item in listed(every.get(name) if option else latest.get(name))]
        return ", ".join(items[:SHOWN]) + " and more" * (len(items) > SHOWN)

    def piece(found: re.Match[str]) -> str:
        if (optional := found[1]) is None:
            return value(found[2], found[3]) or "unknown"
        is_complete = all(value(*field) for field in _FIELD.findall(optional))
        return _FIELD.sub(lambda field: value(field[1], field[2]), optional) if is_complete else ""

    return one_line(_PIECE.sub(piece, template), LENGTH)


def one_line(text: str, length: int = VALUE_LENGTH) -> str:
    text = _CONTROL.sub(" ", text)
    return text if len(text) <= length else f"{text[: length - 1]}…"


def _text(name: str, value: Any) -> str:
    if name in TIME_COLUMNS:
        return stamp_millis(value)
    return one_line(str(round(value, 2) if isinstance(value, float) else value))
