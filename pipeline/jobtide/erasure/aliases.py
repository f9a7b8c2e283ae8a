"""The pseudonyms under which a lake has the users that a rate names."""

import re
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from jobtide.model.conditions import PATTERNS, listed, parse
from jobtide.model.forgotten import Forgotten, is_pseudonym

USER_FIELDS = ("user_name", "ended_by")
_WORDS = (re.compile(r"\w+(?:[.@\\-]\w+)*"), re.compile(r"[^\W_]+"))  # a whole login, and one that is part of a word


@dataclass(frozen=True)
class Aliases:
    key: bytes | None = field(default=None, repr=False)
    people: Forgotten = field(default_factory=Forgotten)

    def __bool__(self) -> bool:
        return bool(self.key or self.people)

    def of(self, name: str, present: Container[str] = ()) -> list[str]:
        """Returns the user's pseudonyms. The name itself stays only if it has none, or is `present` in lower case."""
        spellings = dict.fromkeys((name.lower(), name))
        others = [person.pseudonym for each in spellings for person in self.people.holders(each)]
        if self.key and not is_pseudonym(name):
            from jobtide.core.privacy import pseudonym  # most questions need nothing of the core

            others += [alias for each in spellings for alias in self.of(pseudonym(each, self.key), present)]
        if not others or name.lower() in present:
            others.append(name)
        return list(dict.fromkeys(others))

    def in_match(self, match: Mapping[str, Any], present: Container[str] = ()) -> dict[str, Any]:
        def renamed(wanted: Any) -> Any:
            if isinstance(wanted, Mapping):
                return {test: renamed(each) if test == "not" else each for test, each in wanted.items()}
            names = sorted({alias for name in listed(wanted) for alias in self.of(str(name), present)})
            return names[0] if len(names) == 1 else names

        return {name: renamed(wanted) if name in USER_FIELDS else wanted for name, wanted in match.items()}

    def in_text(self, text: str, logins: Iterable[str] = ()) -> str:
        """Replaces the logins of forgotten people, and these logins if they have a pseudonym."""
        known = {login.lower(): login for login in logins}

        def hidden(word: re.Match[str]) -> str:
            if login := known.get(word[0].lower()):
                alias = self.of(login)[0]
            else:
                alias = Aliases(None, self.people).of(word[0])[0]
            return alias if is_pseudonym(alias) else word[0]

        for pattern in _WORDS:
            text = pattern.sub(hidden, text)
        return text


def logins_in(match: Mapping[str, Any]) -> list[str]:
    return list(_operands(match, of_patterns=False))


def patterns_in(match: Mapping[str, Any]) -> list[str]:
    """Returns those that are matched against logins."""
    return list(_operands(match, of_patterns=True))


def _operands(match: Mapping[str, Any], *, of_patterns: bool) -> Iterator[str]:
    of_users = {name: wanted for name, wanted in match.items() if name in USER_FIELDS}
    for condition in parse(of_users, dict.fromkeys(USER_FIELDS, str), set()):
        if condition.operator != "known" and (condition.operator in PATTERNS) == of_patterns:
            yield from condition.operands
