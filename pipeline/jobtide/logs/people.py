"""Finds the logins and uids in the text of log lines, and the names and paths that may hold one."""

import re
from collections.abc import Callable, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from jobtide.logs.columns import by_distinct, fits, where
from jobtide.model.forgotten import PSEUDONYM, SHORTEST_UID

Rename = Callable[[str], str]
_NAME = r"(\w[\w.@-]*\w|\w)"
_UID = rf"(\d{{{SHORTEST_UID},10}})\b"
_PROCESS = r"(.{1,15}?)"
# Each of these has one group, and is also valid in RE2.
_PEOPLE = (
    rf"\b(?i:(?:[aeors]|fs|login|user_?)?[ug]id|user_?id)[_=: ]+{_UID}",
    rf"(?:\buser[-@]|/run/user/){_UID}",
    rf"\bfrom {_UID}\.[\w-]+@",  # the uid and the gid of a request to slurmd
    rf"\bfrom [\w-]+\.{_UID}@",
    rf"^\[ *\d+\] +{_UID}",  # the table of processes at an OOM kill
    rf"\b(?i:r?user|user_?name|logname|acct|owner)=\"?{_NAME}",
    rf"\b(?:for|of|by|from|[Ii]nvalid|authenticating) [Uu]ser:? {_NAME}",
    rf"\b(?:Accepted|Failed) (?:publickey|password|\S+/pam) for (?:invalid user )?{_NAME}",
    rf"^\({_NAME}\) [A-Z]",  # cron
    rf"^\(\S+\) [A-Z]+(?: EDIT)? \({_NAME}\)$",  # crontab
    rf"^(?:FAILED SU )?\(to {_NAME}\) ",  # su
    rf"^(?:FAILED SU )?\(to \S+\) {_NAME} on ",
    rf"^{_NAME} : (?:TTY|PWD)=",  # sudo
    rf" {_NAME}'s \"",  # the health check
)
_CHOSEN_BY_PEOPLE = (
    rf"^(?:traps: )?{_PROCESS}(?:\[\d+\]:? (?:segfault|general|trap)| invoked oom-killer| cpuset=|: page allocation)",
    rf"(?:\b[Cc]omm[:=] ?\"?|,task=|, name=|\bprocess \d+ \(|INFO: task |s! \[|SIGBUS to ){_PROCESS}"
    r"(?:[,)\"]|:\d| [A-Z]|$)",
    r"(?:Process information:|\bfor) process (\S+ pid \d+ thread \S+)",
    r" in ([^\s\[]+)\[[0-9a-f]",
    r"^(?:\[ *\d+\](?: +\S+){2}(?: +-?\d+){3,12} |task:)(\S+)",
    r"(?:^|[\s=`'\"(])(?:/(?:u|user|work\w*|proj\w*|gpfs\w*|lustre\w*|nfs\w*|mnt|data\w*|tmp)"
    r"|(?:/[\w.-]+){0,3}?/(?:home\w*|users|scratch\w*))/([^\s'\",:)]+)",
)
_PLACES = [re.compile(each) for each in (*_PEOPLE, *_CHOSEN_BY_PEOPLE)]
_WORDS = [re.compile(word) for word in (r"\w+(?:[.@-]\w+)*", r"[^\W_]+")]
_PSEUDONYM_PART = re.compile(r"u|[0-9a-f]{16}")


def without_people(text: str, rename: Rename = lambda name: "...") -> str:
    """Renames what stands in the places that name a person, a process or a user's file."""

    def renamed(found: re.Match[str]) -> str:
        start, end = (edge - found.start() for edge in found.span(1))
        return found[0] if re.match(PSEUDONYM, found[1]) else found[0][:start] + rename(found[1]) + found[0][end:]

    for place in _PLACES:
        text = place.sub(renamed, text)
    return text


def hidden(messages: pa.Array, in_place: Rename, anywhere: Rename) -> pa.Array:
    """`in_place` renames what stands in those places. `anywhere` is given every word, and changes known logins."""

    def of_distinct(texts: pa.Array) -> pa.Array:
        tokens = " ".join(pc.unique(pc.ascii_split_whitespace(texts).flatten()).to_pylist())
        words = {word for pattern in _WORDS for word in pattern.findall(tokens) if not word.isdecimal()}
        logins = {
            word: new for word in words if not _PSEUDONYM_PART.fullmatch(word) and (new := anywhere(word)) != word
        }

        def changed(text: str) -> str:
            text = without_people(text, in_place)
            for pattern in _WORDS if logins else ():
                text = pattern.sub(lambda word: logins.get(word[0], word[0]), text)
            return text

        chosen = fits(texts, "|".join((*(place.pattern for place in _PLACES), *map(re.escape, logins))))
        return where(chosen, texts, lambda some: pa.array(map(changed, some.to_pylist()), pa.string()))

    return by_distinct(messages, of_distinct)


def with_other_pseudonyms(messages: pa.Array, renamed: Mapping[str, str]) -> pa.Array:
    def changed(text: str) -> str:
        return re.sub(PSEUDONYM, lambda old: renamed.get(old[0], old[0]), text)

    chosen = fits(messages, PSEUDONYM)
    return where(chosen, messages, lambda some: pa.array(map(changed, some.to_pylist()), pa.string()))
