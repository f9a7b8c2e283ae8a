"""Parses the schedd's history and epoch history files, and the output of `condor_history -long`."""

import re
from collections.abc import Iterator
from functools import cache, partial
from itertools import compress, count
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
    read = cache(partial(_line, has_banners))  # for this snapshot only, in which most lines repeat from ad to ad
    lines = list(map(read, [*snapshot.text.split("\n"), ""]))
    for number, (name, value) in zip(compress(count(), lines), filter(None, lines), strict=True):
        if name:
            first = first if values else number
            values[name] = value
        elif values:
            kind = re.match(r"\*\*\* ([A-Z]+) ClusterId", value)
            ad = Ad(values | ({"EpochAdType": kind[1]} if kind else {}))
            yield from or_rejected(ads.reports, ad, snapshot.at, line=first)
            values = {}
    if values:
        yield Rejected("the last ad has no banner below it, so it is cut short", first)


def _line(has_banners: bool, text: str) -> tuple[str, Any] | None:
    """Returns a wanted attribute with its value. A line that closes an ad is the value of no name."""
    line = text.strip()
    name, _, value = line.partition(" = ")
    if name.lower() in _WANTED:
        return name, _value(value)
    is_closing = line.startswith("*** ") if has_banners else not line
    return ("", line) if is_closing else None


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
