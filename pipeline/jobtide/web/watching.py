"""The times at which a cluster was not watched: its gaps, and all time outside the lake's data."""

from collections.abc import Iterator
from datetime import datetime
from functools import reduce

from jobtide.queries import caveats
from jobtide.queries.scope import Row, Scope
from jobtide.web.visit import Visit
from jobtide.web.window import Window
from jobtide.wording import stamp

Span = tuple[datetime, datetime]


def unwatched(visit: Visit) -> dict[str, list[Span]]:
    """Returns the spans of the window for each of the chosen clusters."""
    gaps, window = caveats.gaps(visit.fetch, visit.drawn), visit.window
    return {row["cluster"]: _merged(sorted(_spans(row, gaps, window)), window) for row in visit.chosen}


def in_all(spans: dict[str, list[Span]]) -> list[Span]:
    """Returns the spans in which none of the clusters was watched."""
    return reduce(_shared, spans.values()) if spans else []


def notes(visit: Visit, scope: Scope) -> Iterator[str]:
    """Each cluster's gaps count only while it has data, so that an old recording does not warn for ever."""
    for row in visit.chosen:
        name, first, last = row["cluster"], row["known_since"], row["jobs_known_until"]
        if last and scope.since and last < scope.since:
            yield f"{name} counts as not watched in this period: its last update on jobs is from {stamp(last)}"
        elif first and scope.until and first > scope.until:
            yield f"{name} was not watched in this period: its first data is from {stamp(first)}"
        elif first:
            own = Scope(scope.since, scope.until, name, visible=scope.visible)
            yield from caveats.gap_notes(visit.fetch, own, "the period includes")
            if "until" in visit.filters and scope.until and last and last < scope.until:
                yield f"{name} counts as not watched after its last update on jobs, {stamp(last)}"


def _spans(cluster: Row, gaps: list[Row], window: Window) -> Iterator[Span]:
    if not cluster["jobs_known_until"]:
        yield window.since, window.until
        return
    yield window.since, cluster["known_since"]
    yield cluster["jobs_known_until"], window.until
    for gap in gaps:
        if gap["cluster"] == cluster["cluster"]:
            yield gap["began_at"], gap["ended_at"] or window.until


def _merged(spans: list[Span], window: Window) -> list[Span]:
    """Joins the spans that overlap, or are too close together to be drawn separately."""
    merged: list[Span] = []
    for began, ended in ((max(began, window.since), min(ended, window.until)) for began, ended in spans):
        if began >= ended:
            continue
        if merged and (began - merged[-1][1]).total_seconds() < window.seconds / 1000:
            merged[-1] = merged[-1][0], max(merged[-1][1], ended)
        else:
            merged.append((began, ended))
    return merged


def _shared(one: list[Span], other: list[Span]) -> list[Span]:
    both = ((max(a, c), min(b, d)) for a, b in one for c, d in other)
    return [(began, ended) for began, ended in both if began < ended]
