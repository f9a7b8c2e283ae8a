"""Parses the JSON of `condor_q` and of `condor_history`, also with `-epochs`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import takewhile
from operator import itemgetter
from typing import Any

import msgspec

from jobtide.model.observations import JobReport, Observation
from jobtide.parsing import documents, fingerprints
from jobtide.parsing.format import Format, Framing, Snapshot, or_rejected
from jobtide.schedulers.htcondor import ads, claims, secrets
from jobtide.schedulers.htcondor.ad import Ad

_SERVER_TIME = re.compile(rb'"ServerTime": ?\d+')
# It starts at the colon, because a search for a word in any case is slow.
_SCHEDD = re.compile(r':(?<="GlobalJobId":) ?"([^"#]{1,200})#', re.IGNORECASE)
_PARALLEL = re.compile(rb'"JobUniverse": ?11\b')
_NO_JOBS = re.compile(rb"\s*All queues are empty\s*")


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    text = "[]" if _NO_JOBS.fullmatch(snapshot.data) else snapshot.text
    records: list[msgspec.Raw] = documents.decode(text, list[msgspec.Raw])
    further = _further_procs(records) if _PARALLEL.search(snapshot.data) else {}

    def reports(ad: Ad, polled_at: float | None) -> Iterator[JobReport]:
        return ads.reports(ad, polled_at, list(further.get(_cluster(ad), {}).values()) if further else ())

    left = takewhile(ads.is_left, map(_ad, records))
    history = [(ads.time_of(ad), list(or_rejected(reports, ad, None))) for ad in left]
    if records and len(history) == len(records):
        # A history comes newest first, and says nothing about the queue.
        for _, found in sorted(history, key=itemgetter(0)):
            yield from found
    else:
        queue = ((_SERVER_TIME.sub(b"", bytes(record)), record) for record in records)
        yield from fingerprints.listing(queue, lambda record, poll: reports(_ad(record), poll.at), snapshot)


def _further_procs(records: list[msgspec.Raw]) -> dict[str, dict[str, Ad]]:
    """Returns the procs after the first of each parallel job, each once."""
    found = defaultdict[str, dict[str, Ad]](dict)
    for ad in (_ad(record) for record in records if _PARALLEL.search(record)):
        if claims.is_further_proc(ad):
            found[_cluster(ad)][str(ad.get("ProcId"))] = ad
    return found


def _cluster(ad: Ad) -> str:
    return f"{ads.schedd(ad.text('GlobalJobId'))}#{ad.get('ClusterId')}"


def _ad(record: msgspec.Raw) -> Ad:
    return Ad(documents.decode(bytes(record).decode(), dict[str, Any]))


FORMAT = Format(
    "htcondor-jobs",
    "htcondor",
    re.compile(rb'"(?:ClusterId|QDate|EnteredCurrentStatus)": ?\d|^All queues are empty', re.IGNORECASE | re.MULTILINE),
    parse,
    Framing.JSON,
    may_be_empty=True,
    is_empty_when_saved=True,
    clusters=partial(ads.schedds, _SCHEDD),
    secrets=secrets.IN_JSON,
)
