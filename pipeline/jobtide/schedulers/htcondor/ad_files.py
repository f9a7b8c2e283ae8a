"""Parses the schedd's history and epoch history files, and the output of `condor_history -long`."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from jobtide.model.observations import Observation, Rejected
from jobtide.parsing.format import PARSE_ERRORS, Format, Framing, Snapshot
from jobtide.parsing.records import matching
from jobtide.schedulers.htcondor import ads

_WANTED = {name.lower() for name in ads.ATTRIBUTES}
_WORDS = {"true": True, "false": False, "undefined": None}


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    """A banner closes an ad. In the output of `-long`, an empty line does."""
    values, first = dict[str, Any](), 0
    has_banners = bool(snapshot.heading) or "\n*** " in snapshot.text
    lines = [line.strip() for line in snapshot.text.split("\n")]
    for number, line in enumerate([*lines, ""]):
        name, _, value = line.partition(" = ")
        if name.lower() in _WANTED:
            first = first if values else number
            values[name] = _value(value)
        elif values and (line.startswith("*** ") if has_banners else not line):
            kind = re.match(r"\*\*\* ([A-Z]+) ClusterId", line)
            try:
                yield from ads.reports(ads.Ad(values | ({"EpochAdType": kind[1]} if kind else {})), snapshot.at)
            except PARSE_ERRORS as error:
                yield Rejected(str(error), first)
            values = {}
    if values:
        yield Rejected("the last ad has no banner below it, so it is cut short", first)


def _value(text: str) -> Any:
    """In a string only the quote is escaped."""
    if re.fullmatch(r'"(?:[^"]|(?<=\\)")*+"', text) or re.fullmatch(r'"[^"]*"', text):
        return text[1:-1].replace('\\"', '"')
    with suppress(ValueError):
        return int(text) if text.lstrip("-").isdecimal() else float(text)
    return _WORDS.get(text.lower(), ads.EXPRESSION)


def _complete_size(data: bytes, heading: str, idle: bool) -> int:
    if (banner := data.rfind(b"\n*** ", 0, data.rfind(b"\n"))) >= 0:
        return data.index(b"\n", banner + 1) + 1
    return 0 if heading else max((empty.end() for empty in re.finditer(rb"\n\r?\n", data)), default=0)


def _schedds(snapshot: Snapshot) -> set[str]:
    found = set(re.findall(r'^GlobalJobId = "([^"#]{1,200})#', snapshot.text, re.IGNORECASE | re.MULTILINE))
    return set(filter(None, map(ads.schedd, found)))


FORMAT = Format(
    "htcondor-history",
    "htcondor",
    re.compile(rb"^(?:ClusterId|QDate|ActivationDuration|EnteredCurrentStatus) = \d", re.MULTILINE | re.IGNORECASE),
    parse,
    Framing.LOG,
    complete_size=_complete_size,
    heading=lambda data, heading: "banners" if b"\n*** " in data else None,
    clusters=_schedds,
    records=matching(rb"^(?:(?!\*\*\* ).*\S.*+\n)++(?:\*\*\* .*+\n|\r?\n)?"),
)
