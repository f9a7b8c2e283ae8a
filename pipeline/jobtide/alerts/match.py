"""Conditions on event fields. They are checked against the schemas, so a typo raises an error and hides no alert."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase, translate
from typing import Any

from jobtide.model.events import Event
from jobtide.model.schemas import FAMILIES, Column
from jobtide.model.states import FINAL, STARTED
from jobtide.schedulers.enricher import Fields

Test = Callable[[Any], bool]
OPERATORS = ("not", "like", "min", "max", "known")
_MANY = (list, tuple, set, frozenset)
_STATES = {"job": {"PENDING", "COMPLETING", *STARTED, *FINAL}, "node": {"UP", "DRAIN", "DOWN", "OFF"}}


def _field_type(column: Column) -> type:
    """Rules compare times, and numbers of every width, as floats."""
    return column.value_type.python if column.value_type.python in (str, bool) else float


TYPES: dict[str, Fields] = {
    kind: {name: _field_type(column) for name, column in family.columns.items()}
    for family in FAMILIES.values()
    for kind in family.types
}


@dataclass(frozen=True)
class Match:
    types: frozenset[str]
    fields: Fields
    tests: tuple[tuple[str, Test], ...]

    def __call__(self, event: Event) -> bool:
        return event["type"] in self.types and all(test(event.get(name)) for name, test in self.tests)


def compile_match(conditions: Mapping[str, object], known: Mapping[str, Fields] = TYPES) -> Match:
    """Raises ValueError if a condition is invalid."""
    if not (patterns := listed(conditions.get("type"))):
        raise ValueError('needs a type, such as type = "job.state_changed"')
    types = frozenset(kind for pattern in patterns for kind in _types_like(str(pattern).strip().lower(), known))
    fields = {name: kind for each in types for name, kind in known[each].items()}
    families = {kind.partition(".")[0] for kind in types}
    states = {state.casefold() for family in families for state in _STATES.get(family, ())}
    tests = []
    for name, wanted in conditions.items():
        if name != "type":
            check_field(name, fields)
            for operator, operand in wanted.items() if isinstance(wanted, Mapping) else [(None, wanted)]:
                choices = states if name in ("from_state", "to_state") else None
                try:
                    tests.append((name, _test(operator, operand, fields[name], choices)))
                except ValueError as error:
                    raise ValueError(f"{name}: {error}") from None
    return Match(types, fields, tuple(tests))


def check_field(name: str, fields: Iterable[str]) -> None:
    if name not in fields:
        raise ValueError(f"these events have no field {name!r}{suggestion(name, fields)}")


def suggestion(word: str, choices: Iterable[str]) -> str:
    close = sorted(each for each in choices if each.startswith(word)) or get_close_matches(word.lower(), choices, 1)
    return f"; did you mean {close[0]!r}?" if close else ""


def listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, _MANY) else [value]


def _types_like(pattern: str, known: Iterable[str]) -> list[str]:
    if found := [kind for kind in known if fnmatchcase(kind, pattern) or kind.startswith(f"{pattern}.")]:
        return found
    names = {name for kind in known for name in (kind, kind.partition(".")[0])}
    raise ValueError(f"no event has the type {pattern!r}{suggestion(pattern, names)}")


def _test(operator: str | None, operand: object, kind: type, choices: set[str] | None) -> Test:
    """A list, such as a job's nodes, passes if any of its items does. Letter case is ignored."""
    if operator not in (None, *OPERATORS):
        raise ValueError(f"unknown comparison {operator!r}: choose from {', '.join(OPERATORS)}")
    if operator == "known":
        wanted = _operand(operand, bool)
        return lambda value: bool(listed(value)) == wanted
    if not (operands := {_operand(item, kind) for item in listed(operand)}):
        raise ValueError("an empty list matches nothing")
    if operator == "like":
        if kind is not str:
            raise ValueError("`like` applies only to text")
        pattern = re.compile("|".join(map(translate, operands)))
        return lambda value: any(pattern.match(item.casefold()) for item in listed(value))
    if operator in ("min", "max"):
        if kind is not float or len(operands) > 1:
            raise ValueError(f"`{operator}` takes one number, and applies only to numbers")
        sign, (bound,) = 1 if operator == "min" else -1, operands
        return lambda value: any(sign * item >= sign * bound for item in listed(value))
    if choices and (unknown := operands - choices):
        raise ValueError(f"unknown state {min(unknown).upper()!r}: choose from {', '.join(sorted(choices)).upper()}")
    fold, negated = str.casefold if kind is str else kind, operator == "not"
    return lambda value: operands.isdisjoint(map(fold, listed(value))) == negated


def _operand(value: object, kind: type) -> Any:
    if kind is str and type(value) in (str, int):  # ids are text, and look like numbers
        return str(value).casefold()
    if type(value) is kind or (kind is float and type(value) is int):
        return value
    expected = {str: "text", float: "a number", bool: "true or false"}[kind]
    raise ValueError(f"expected {expected}, not {value!r}")
