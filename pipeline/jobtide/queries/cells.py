"""Values as JSON, as text, and as cells of CSV that a spreadsheet does not take for formulas."""

import json
import math
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

from jobtide.wording import Money, duration, size

_SHARES = ("_utilization", "_efficiency", "_rate", "_share")
_EXACT_SECONDS = ("max_seconds", "useful_seconds")  # of a profile's threads


def as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_json(item) for item in value]
    if isinstance(value, datetime):
        return (value.astimezone(UTC) if value.tzinfo else value).strftime("%Y-%m-%dT%H:%M:%SZ")
    if isinstance(value, Decimal):
        return int(value) if value == int(value) else float(value)
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, date):
        return value.isoformat()
    return value if value is None or isinstance(value, str | int | float) else str(value)


def as_text(value: Any) -> str:
    if isinstance(value, Money):
        return f"{value:f}"
    value = as_json(value)
    if isinstance(value, list) and not any(isinstance(item, list | dict) for item in value):
        return ",".join(map(as_text, value))
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)


def with_unit(value: float, column: str) -> str | None:
    """Returns the value as people read it, or None if the column's name implies no unit."""
    if column.endswith(_SHARES) and not column.endswith("fair_share"):  # that is a factor
        return f"{value:.1%}"
    if column.endswith("_percent"):
        return f"{value:.1f}%"
    if column.endswith("_bytes"):
        return size(int(value))
    if column.endswith("_joules"):
        return f"{value / 3.6e6:,.{2 if value >= 3.6e5 else 4}f} kWh"
    return duration(value) if column.endswith("_seconds") and column not in _EXACT_SECONDS else None


def csv_cell(value: Any) -> str:
    text = as_text(value)
    is_formula = isinstance(value, str | list) and text.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{text}" if is_formula else text
