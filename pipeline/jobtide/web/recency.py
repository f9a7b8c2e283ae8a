"""How old the data is. What was last heard long ago must not pass for the present."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from jobtide.queries import caveats
from jobtide.queries.scope import Row, Scope
from jobtide.service.source_health import source_health
from jobtide.web.visit import Visit
from jobtide.wording import duration, some, stamp

LATE = timedelta(minutes=15)  # a cluster that is watched has a heartbeat every five minutes
OUTDATED = timedelta(days=1)  # after this, a cluster's last jobs and nodes no longer count as present


def age(moment: datetime | None) -> str | None:
    """Returns how long ago that was, or None if it may stand for the present."""
    if moment and (passed := datetime.now(UTC) - moment) > LATE:
        return duration(passed.total_seconds())
    return None


def sources(visit: Visit) -> list[Row]:
    found = source_health(visit.snapshot.config, visit.snapshot.problems, time.time())
    return [row for row in found if visit.scope.cluster in (None, row["cluster"])]


def notes(visit: Visit) -> Iterator[str]:
    """Tells every viewer of the sources of jobs and nodes that have stopped, unless the period was over by then."""
    stopped: dict[tuple[str, str], list[Row]] = {}
    for row in sources(visit):
        if row["is_live"] and row["state"] in ("stale", "failing") and row["last_data_at"]:
            for each in visit.snapshot.subjects.get((row["cluster"], row["source"]), ()):
                stopped.setdefault((row["cluster"], each["subject"]), []).append(row)
    for (cluster, subject), rows in stopped.items():
        last = max(rows, key=lambda row: row["last_data_at"])
        if not visit.scope.until or visit.scope.until > last["last_data_at"]:
            yield (
                f"the {subject} of {cluster} may be out of date: nothing has come from"
                f" {some([row['source'] for row in rows], 3)} for {duration(max(last['age_seconds'], 0))},"
                f" since {stamp(last['last_data_at'])}"
            )


def job_notes(visit: Visit) -> Iterator[str]:
    """Says which clusters' jobs are not known at the end of the period."""
    yield from gap_at_end(visit)
    for row in visit.chosen:
        name, last, end = row["cluster"], row["jobs_known_until"], visit.window.until
        if last and last < end - OUTDATED:
            yield f"the counts at the period's end leave out the jobs of {name}, last seen at {stamp(last)}"
        elif last and last < end - LATE:
            yield f"the jobs of {name} count as they were at {stamp(last)}"


def gap_at_end(visit: Visit) -> Iterator[str]:
    end = visit.window.until
    for gap in caveats.gaps(visit.fetch, Scope(end - timedelta(seconds=1), end, visit.scope.cluster)):
        if gap["ended_at"] and gap["ended_at"] > end:  # `notes` tells of one that goes on
            yield (
                f"{gap['source']} of {gap['cluster']} was not watched at the period's end,"
                f" so what is shown for then may be from {stamp(gap['began_at'])}"
            )
