"""Finds the mail address of a job's owner. Only the login name, which the scheduler vouches for, picks it."""

import re
from pathlib import Path

from jobtide.config.alerts import ADDRESS, Route
from jobtide.core.privacy import pseudonym
from jobtide.model.forgotten import is_pseudonym
from jobtide_connectors.errors import JobtideError

_LOGIN = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}")
_FIELD = "{user_name}"


class Recipients:
    def __init__(self, route: Route, pseudonym_key: bytes | None) -> None:
        self._template, self._file, self._key = route.to or "", route.to_file, pseudonym_key
        if route.to and not ADDRESS.fullmatch(route.to.replace(_FIELD, "user")):
            raise JobtideError(f"`to` must be one address, whose only field is {_FIELD}")
        if _FIELD in self._template.partition("@")[2]:
            raise JobtideError(f"{_FIELD} must come before the @ in `to`")
        if pseudonym_key and _FIELD in self._template:
            raise JobtideError(
                "with pseudonyms, events have no login names: remove `to`, and list the users in `to_file`"
            )
        self._listed: dict[str, str | None] = {}  # by login and by pseudonym
        self._read_text: str | None = None
        self._read_file()

    def address_of(self, user: str | None) -> str | None:
        self._read_file()
        if user in self._listed:
            return self._listed[user]
        if _FIELD not in self._template:
            return self._template or None
        is_login = user and _LOGIN.fullmatch(user) and not is_pseudonym(user)  # as someone who was forgotten has
        return self._template.replace(_FIELD, user) if user and is_login else None

    def _read_file(self) -> None:
        """It may change while jobtide runs, and is parsed again only then."""
        if self._file and (text := _text_of(self._file)) != self._read_text:
            self._listed, self._read_text = read_addresses(self._file), text
            if self._key:
                self._listed |= {pseudonym(login, self._key): to for login, to in self._listed.items()}


def _text_of(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise JobtideError(f"cannot read {path}: {error.strerror}") from error


def read_addresses(path: Path) -> dict[str, str | None]:
    """Each line has a login name, and an address or `-` for no mail. Lines above the first such line are a heading."""
    addresses: dict[str, str | None] = {}
    for number, line in enumerate(_text_of(path).splitlines(), 1):
        words = re.findall(r'[^\s,;:="<>]+', line.partition("#")[0])
        if len(words) == 2 and (words[1] == "-" or ADDRESS.fullmatch(words[1])):
            if addresses.setdefault(words[0], address := None if words[1] == "-" else words[1]) != address:
                raise JobtideError(f"{path}, line {number}: {words[0]} already has another address")
        elif words and (addresses or "@" in line):
            raise JobtideError(f"{path}, line {number}: expected a login name, then one address or -")
    if not addresses:
        raise JobtideError(f"{path} has no line with a login name and an address")
    return addresses
