"""An ad of a job or a slot."""

import re
from collections.abc import Mapping
from typing import Any

from jobtide.parsing.clock import checked_time
from jobtide.parsing.limits import MAX_DEVICES, bounded

EXPRESSION = "/Expr("
MIB = 1 << 20


class Ad:
    """Names ignore case. An expression counts as unknown, because its value depends on the machine and the moment."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = {name.lower(): value for name, value in values.items() if value is not None}

    def __contains__(self, name: str) -> bool:
        return name.lower() in self._values

    def get(self, name: str) -> Any:
        return self._values.get(name.lower())

    def without(self, name: str) -> "Ad":
        return Ad(self._values | {name.lower(): None})

    def is_expression(self, name: str) -> bool:
        return isinstance(value := self.get(name), str) and value.startswith(EXPRESSION)

    def text(self, name: str) -> str | None:
        value = self._values.get(name.lower())
        return value if value and isinstance(value, str) and not value.startswith(EXPRESSION) else None

    def number(self, name: str) -> int | None:
        value: Any = self._values.get(name.lower())
        return bounded(value) if type(value) in (int, float) and value >= 0 else None

    def time(self, name: str) -> int | None:
        return checked_time(self.number(name) or 0) or None


def gpu_ids(text: str | None) -> tuple[str, ...]:
    if len(names := re.findall(r"[^\s,]+", text or "")) > MAX_DEVICES:
        raise ValueError(f"the job has more than the limit of {MAX_DEVICES:,} GPUs on one machine")
    return tuple(dict.fromkeys(names))
