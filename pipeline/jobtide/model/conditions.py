"""Conditions on fields, as alert rules and rates write them. They are checked, so a typo raises an error."""

from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from math import isfinite
from typing import Any, NamedTuple

from jobtide.model.schemas import Column
from jobtide.model.states import FINAL, STARTED

OPERATORS = ("not", "like", "not_like", "min", "max", "known")
PATTERNS, NEGATIONS = ("like", "not_like"), ("not", "not_like")
STATES = {"job": {"PENDING", "COMPLETING", *STARTED, *FINAL}, "node": {"UP", "DRAIN", "DOWN", "OFF"}}
_MANY = (list, tuple, set, frozenset)


class Condition(NamedTuple):
    """A list, such as a job's nodes, passes if any item does, or for a negation all. Letter case is ignored."""

    field: str
    kind: type  # str, float or bool
    operator: str | None  # None if the field must equal one of the operands
    operands: list[Any]


def field_type(column: Column) -> type:
    """Conditions compare times, and numbers of every width, as floats."""
    return column.value_type.python if column.value_type.python in (str, bool) else float


def parse(conditions: Mapping[str, object], fields: Mapping[str, type], states: set[str]) -> Iterator[Condition]:
    """Raises ValueError if a condition is invalid."""
    for name, wanted in conditions.items():
        choices = states if name in ("state", "from_state", "to_state") else set()
        for operator, operand in wanted.items() if isinstance(wanted, Mapping) else [(None, wanted)]:
            if operator == "not" and isinstance(operand, Mapping) and list(operand) == ["like"]:
                operator, operand = "not_like", operand["like"]
            elif operator in (None, "not") and any("*" in each for each in listed(operand) if isinstance(each, str)):
                operator = "not_like" if operator else "like"  # nobody means a literal asterisk
            try:
                yield Condition(name, fields[name], operator, _operands(operator, operand, fields[name], choices))
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None


def suggestion(word: str, choices: Iterable[str]) -> str:
    close = sorted(each for each in choices if each.startswith(word)) or get_close_matches(word.lower(), choices, 1)
    return f"; did you mean {close[0]!r}?" if close else ""


def listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, _MANY) else [value]


def _operands(operator: str | None, operand: object, kind: type, choices: set[str]) -> list[Any]:
    if operator not in (None, *OPERATORS):
        raise ValueError(f"unknown comparison {operator!r}: choose from {', '.join(OPERATORS)}")
    if operator == "known":
        return [_operand(operand, bool)]
    if not (operands := list(dict.fromkeys(_operand(item, kind) for item in listed(operand)))):
        raise ValueError("an empty list matches nothing")
    if operator in PATTERNS and kind is not str:
        raise ValueError(f"`{operator}` applies only to text")
    if operator in ("min", "max") and (kind is not float or len(operands) > 1):
        raise ValueError(f"`{operator}` takes one number, and applies only to numbers")
    if choices and operator not in PATTERNS and (unknown := {each.upper() for each in operands} - choices):
        raise ValueError(f"unknown state {min(unknown)!r}: choose from {', '.join(sorted(choices))}")
    return operands


def _operand(value: Any, kind: type) -> Any:
    if kind is str and type(value) in (str, int):  # ids are text, and look like numbers
        return str(value)
    if (type(value) in (int, float) and isfinite(value)) if kind is float else type(value) is kind:
        return value
    expected = {str: "text", float: "a number", bool: "true or false"}[kind]
    raise ValueError(f"expected {expected}, not {value!r}")
