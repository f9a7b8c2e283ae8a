"""Matches events. Conditions are checked against the schemas, so a typo raises an error and hides no alert."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase, translate
from typing import Any

from jobtide.core.privacy import pseudonym
from jobtide.model.conditions import NEGATIONS, PATTERNS, STATES, Condition, field_type, listed, parse, suggestion
from jobtide.model.events import Event
from jobtide.model.forgotten import PERSON_COLUMNS, is_pseudonym
from jobtide.model.schemas import FAMILIES
from jobtide.schedulers.enricher import Fields

Test = Callable[[Any], bool]
TYPES: dict[str, Fields] = {
    kind: {name: field_type(column) for name, column in family.columns.items()}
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


def compile_match(
    conditions: Mapping[str, object], known: Mapping[str, Fields] = TYPES, pseudonym_key: bytes | None = None
) -> Match:
    """Raises ValueError if a condition is invalid."""
    if not (patterns := listed(conditions.get("type"))):
        raise ValueError('needs a type, such as type = "job.state_changed"')
    types = frozenset(kind for pattern in patterns for kind in _types_like(str(pattern).strip().lower(), known))
    fields = {name: kind for each in types for name, kind in known[each].items()}
    families = {kind.partition(".")[0] for kind in types}
    states = {state for family in families for state in STATES.get(family, ())}
    others = {name: wanted for name, wanted in conditions.items() if name != "type"}
    for name in others:
        check_field(name, fields)
    parsed = [_on_pseudonyms(each, pseudonym_key) for each in parse(others, fields, states)]
    return Match(types, fields, tuple((each.field, predicate(each)) for each in parsed))


def pseudonyms_of(login: str, key: bytes) -> list[str]:
    """Returns what stands for a typed login in events. Raises ValueError for a pattern, which could never match."""
    if is_pseudonym(login.lower()) or login == "*":
        return [login]
    if re.search(r"[*?[]", login):
        raise ValueError(f"with pseudonyms, the pattern {login!r} can match no login: name each one")
    return [pseudonym(each, key) for each in dict.fromkeys((login, login.lower()))]


def _on_pseudonyms(condition: Condition, key: bytes | None) -> Condition:
    if not key or condition.field not in PERSON_COLUMNS or condition.operator == "known":
        return condition
    return condition._replace(operands=[each for login in condition.operands for each in pseudonyms_of(login, key)])


def check_field(name: str, fields: Iterable[str]) -> None:
    if name not in fields:
        raise ValueError(f"these events have no field {name!r}{suggestion(name, fields)}")


def _types_like(pattern: str, known: Iterable[str]) -> list[str]:
    if found := [kind for kind in known if fnmatchcase(kind, pattern) or kind.startswith(f"{pattern}.")]:
        return found
    names = {name for kind in known for name in (kind, kind.partition(".")[0])}
    raise ValueError(f"no event has the type {pattern!r}{suggestion(pattern, names)}")


def predicate(condition: Condition) -> Test:
    """`billing/conditions.py` has the same rule in SQL."""
    _, kind, operator, operands = condition
    if operator == "known":
        return lambda value: bool(listed(value)) == operands[0]
    if operator in ("min", "max"):
        sign = 1 if operator == "min" else -1
        return lambda value: any(sign * item >= sign * operands[0] for item in listed(value))
    fold, negated = str.casefold if kind is str else kind, operator in NEGATIONS
    wanted = set(map(fold, operands))
    if operator in PATTERNS:
        pattern = re.compile("|".join(map(translate, wanted)))
        return lambda value: any(pattern.match(item.casefold()) for item in listed(value)) != negated
    return lambda value: wanted.isdisjoint(map(fold, listed(value))) == negated
