"""Parses the schedd's history and epoch history files, and the output of `condor_history -long`."""

import re
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

from jobtide.model.observations import Observation, Rejected
from jobtide.parsing.format import Format, Framing, Snapshot, or_rejected
from jobtide.parsing.records import matching
from jobtide.schedulers.htcondor import ads, secrets
from jobtide.schedulers.htcondor.ad import EXPRESSION, Ad

_WANTED = {name.lower() for name in ads.ATTRIBUTES}
_STRING = re.compile(r'"[^"]*+(?:(?<=\\)"[^"]*+)*+"|"[^"]*+"')
# It starts at the quote, because a search for a word in any case is slow.
_SCHEDD = re.compile(r'"(?<=^GlobalJobId = ")([^"#]{1,200})#', re.IGNORECASE | re.MULTILINE)
_WORDS = {"true": True, "false": False, "undefined": None}


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    """A banner closes an ad. In the output of `-long`, an empty line does."""
    values, first = dict[str, Any](), 0
    has_banners = bool(snapshot.heading) or "\n*** " in snapshot.text
    attribute_in = cache(_attribute)  # for this snapshot only, in which most lines repeat from ad to ad
    for number, line in enumerate(map(str.strip, [*snapshot.text.split("\n"), ""])):
        if attribute := attribute_in(line):
            first = first if values else number
            values[attribute[0]] = attribute[1]
        elif (line[:4] == "*** " if has_banners else not line) and values:
            kind = re.match(r"\*\*\* ([A-Z]+) ClusterId", line)
            ad = Ad(values | ({"EpochAdType": kind[1]} if kind else {}))
            yield from or_rejected(ads.reports, ad, snapshot.at, line=first)
            values = {}
    if values:
        yield Rejected("the last ad has no banner below it, so it is cut short", first)


def _attribute(line: str) -> tuple[str, Any] | None:
    name, _, value = line.partition(" = ")
    return (name, _value(value)) if name.lower() in _WANTED else None


def _value(text: str) -> Any:
    """In a string only the quote is escaped."""
    if text[:1] == '"':
        return text[1:-1].replace('\\"', '"') if _STRING.fullmatch(text) else EXPRESSION
    if (word := text.lower()) in _WORDS:
        return _WORDS[word]
    try:
        return int(text) if text.lstrip("-").isdecimal() else float(text)
    except ValueError:
        return EXPRESSION


def _complete_size(data: bytes, heading: str, idle: bool) -> int:
    if (banner := data.rfind(b"\n*** ", 0, data.rfind(b"\n"))) >= 0:
        return data.index(b"\n", banner + 1) + 1
    return 0 if heading else max((empty.end() for empty in re.finditer(rb"\n\r?\n", data)), default=0)


FORMAT = Format(
    "htcondor-history",
    "htcondor",
    re.compile(rb"^(?:ClusterId|QDate|ActivationDuration|EnteredCurrentStatus) = \d", re.MULTILINE | re.IGNORECASE),
    parse,
    Framing.LOG,
    complete_size=_complete_size,
    heading=lambda data, heading: "banners" if b"\n*** " in data else None,
    clusters=partial(ads.schedds, _SCHEDD),
    records=matching(rb"^(?:(?!\*\*\* ).*\S.*+\n)++(?:\*\*\* .*+\n|\r?\n)?"),
    secrets=secrets.IN_TEXT,
)
