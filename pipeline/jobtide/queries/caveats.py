"""Notes that warn the user when a result is based on incomplete data."""

from collections.abc import Iterable, Iterator

from jobtide.model.conditions import suggestion
from jobtide.model.faults import LOGS
from jobtide.model.samples import TELEMETRY
from jobtide.queries.accounts import Tree
from jobtide.queries.scope import Fetch, Row, Scope, Sql
from jobtide.schedulers.folders import BY_NAME
from jobtide.wording import some, stamp

_GAPS = """
FROM gaps
WHERE $cluster AND meets(began_at, coalesce(ended_at, 'infinity'), $since, $until)
    AND coalesce(scheduler NOT IN $unrelated, true)
ORDER BY began_at, source
"""
_KNOWN_PART = """
SELECT max(seconds_within(known_since, known_until, $since, $until)) AS seconds
FROM coverage WHERE $cluster AND known_since IS NOT NULL
"""
_UNCOUNTED = """
SELECT
    count(*) FILTER (NOT is_unplaced AND NOT is_endless) AS attempts,
    min(display_id) FILTER (NOT is_unplaced AND NOT is_endless) AS example,
    count(*) FILTER (is_endless) AS endless,
    min(display_id) FILTER (is_endless) AS endless_example,
    count(*) FILTER (is_unplaced) AS unplaced_attempts,
    sum($quantity * run_seconds) FILTER (is_unplaced) / 3600 AS unplaced_hours
FROM (
    SELECT
        *,
        coalesce($quantity > 0 AND started_at IS NULL AND run_seconds IS NOT NULL, false) AS is_unplaced,
        coalesce($quantity > 0 AND started_at IS NOT NULL AND ended_at IS NULL, false)
            AND state NOT IN ('CONFIGURING', 'RUNNING', 'SUSPENDED', 'COMPLETING') AS is_endless
    FROM (  -- DuckDB skips most files for each of these, but none for their OR
        FROM jobs WHERE started_at IS NULL AND (submitted_at IS NULL OR submitted_at < $until)
        UNION ALL FROM jobs WHERE started_at < $until AND ended_at IS NULL
        UNION ALL FROM jobs WHERE started_at < $until AND ended_at IS NOT NULL AND $quantity IS NULL
    )
    WHERE may_reach(ended_at, $since)
)
WHERE $jobs AND ($quantity IS NULL OR ($quantity > 0 AND started_at IS NULL) OR is_endless)
    AND (started_at IS NOT NULL OR len(nodes) > 0 OR run_seconds > 0 OR state IN (
        'RUNNING', 'SUSPENDED', 'COMPLETED', 'FAILED', 'TIMEOUT', 'OUT_OF_MEMORY', 'NODE_FAIL', 'PREEMPTED'
    ))
    AND NOT coalesce(len(nodes) = 0 AND exit_code < 0, false)  -- it could not be launched
    AND meets(
        coalesce(started_at, submitted_at, ended_at, '-infinity'),
        coalesce(ended_at, CASE
            WHEN is_endless THEN started_at + to_seconds(least(time_limit_seconds, 30 * 86400))
            WHEN inferred THEN started_at
            ELSE 'infinity'
        END),
        $since, $until
    )
"""
_UNCONFIRMED = """
SELECT
    count(*) FILTER (ongoing) AS attempts, arg_min(display_id, started_at) FILTER (ongoing) AS oldest,
    count(*) FILTER (NOT ongoing) AS endless, min(display_id) FILTER (NOT ongoing) AS endless_example
FROM job_spans
WHERE $jobs AND ended_at IS NULL AND started_at IS NOT NULL AND $quantity > 0 AND may_reach(ended_at, $since)
    AND state IN ('CONFIGURING', 'RUNNING', 'SUSPENDED')
    AND if(
        ongoing,
        time_limit_seconds IS NULL AND counted_until > started_at + INTERVAL 30 DAYS
            AND meets(started_at, counted_until, $since, $until),
        meets(
            started_at, greatest(counted_until, started_at + to_seconds(least(time_limit_seconds, 30 * 86400))),
            $since, $until
        )
    )
"""
_NAMES = {
    "user": "SELECT lower(user_name) AS name FROM jobs UNION SELECT lower(owner) FROM managers",
    "partition": """
        SELECT unnest(string_split(lower(partition), ',')) AS name FROM (SELECT DISTINCT partition FROM jobs)
        UNION SELECT lower(unnest(partitions)) FROM node_events
    """,
}
_ACCOUNTS = "SELECT lower(account) AS name FROM jobs UNION SELECT lower(account) FROM expired_use"
_UNSIZED = """
SELECT count(*) AS arrays FROM job_spans
WHERE $jobs AND task_count IS NULL AND contains(display_id, '_[') AND meets(queued_at, counted_until, $since, $until)
    AND may_reach(ended_at, $since)
"""


def gaps(fetch: Fetch, scope: Scope, subject: str = "jobs") -> list[Row]:
    """Returns the gaps of schedulers that report on the subject. For example, a gap in a catalog hides no job."""
    unrelated = [name for name, each in BY_NAME.items() if each.subject != subject]
    return fetch(scope.fill(_GAPS, unrelated=[TELEMETRY, LOGS, *unrelated]))


def gap_notes(fetch: Fetch, scope: Scope, opening: str, subject: str = "jobs") -> Iterator[str]:
    """Yields at most one note, however many gaps there are."""
    if not (found := gaps(fetch, scope, subject)) or _are_negligible(fetch, scope, found):
        return
    first, ends = found[0], [gap["ended_at"] for gap in found]
    sources = some(sorted({f"{gap['source']} of {gap['cluster']}" for gap in found}), 3)
    span = f"from {stamp(first['began_at'])} " + ("until now" if None in ends else f"to {stamp(max(ends))}")
    if len(found) == 1:  # the reason may quote a command's output, which is not for every viewer
        yield f"{opening} a gap in source {sources}, {span}" + ("" if scope.visible else f": {first['reason']}")
    else:
        yield f"{opening} {len(found)} gaps in the sources {sources}, {span}; `jobtide sql 'FROM gaps'` lists them"


def _are_negligible(fetch: Fetch, scope: Scope, found: list[Row]) -> bool:
    """Whether they add up to less than a ten-thousandth of the period, which is 53 minutes of a year."""
    [known] = fetch(scope.fill(_KNOWN_PART))
    if not known["seconds"] or any(gap["ended_at"] is None or gap["ended_at"] <= gap["began_at"] for gap in found):
        return False
    return bool(sum((gap["ended_at"] - gap["began_at"]).total_seconds() for gap in found) < known["seconds"] / 10_000)


def reach_notes(fetch: Fetch, scope: Scope, *, of_jobs: bool, with_expired: bool = False) -> Iterator[str]:
    """Yields a note for each part of the period that the lake has no data for."""
    clusters = fetch("FROM coverage WHERE known_since IS NOT NULL ORDER BY cluster")
    chosen = [row for row in clusters if scope.cluster in (None, row["cluster"])]
    if clusters and not chosen:
        known = ", ".join(row["cluster"] for row in clusters)
        yield f"the lake has no data for cluster {scope.cluster!r}, only for {known}"
    expired = fetch("SELECT cluster, min(began_at) AS first FROM expired_use GROUP BY cluster") if with_expired else []
    removed = fetch(scope.fill("FROM job_retention WHERE ended_before > $since")) if of_jobs and not expired else []
    for row in removed:
        yield f"not counted, as keep_jobs has removed them: the jobs that ended before {stamp(row['ended_before'])}"
    for row in chosen:
        first, last = row["known_since"], row["jobs_known_until" if of_jobs else "known_until"]
        first = min([first, *(each["first"] for each in expired if each["cluster"] == row["cluster"])])
        if last and scope.since and scope.since < first:
            yield f"the lake has no data for {row['cluster']} before {stamp(first)}"
        latest = scope.until or scope.since
        if last and latest and latest > last:
            yield f"the lake's last update for {row['cluster']} is from {stamp(last)}"


def account_notes(fetch: Fetch, tree: Tree, names: Iterable[str]) -> Iterator[str]:
    """Warns of a name that is probably mistyped, or whose tree is not known."""
    known = {name.lower() for each in tree.accounts for name in (each.name, each.parent) if name}
    if strangers := [name for name in dict.fromkeys(names) if name.lower() not in known]:
        used = {row["name"] for row in fetch(_ACCOUNTS)}
        for name in (name for name in strangers if name.lower() not in used):
            hint = suggestion(name, known | used - {None})
            yield f"no job has the account {name!r}, and it is not in the tree of accounts{hint}"


def name_notes(fetch: Fetch, scope: Scope) -> Iterator[str]:
    """A mistyped name would otherwise look like one that has used nothing."""
    for kind, wanted in (("user", scope.users), ("partition", scope.partitions)):
        known = {row["name"] for row in fetch(_NAMES[kind])} - {None} if wanted else set()
        for name in (name for name in wanted if name.lower() not in known):
            yield f"the lake has no {kind} {name!r}{suggestion(name, known)}"


def array_notes(fetch: Fetch, scope: Scope) -> Iterator[str]:
    [row] = fetch(scope.fill(_UNSIZED))
    if row["arrays"]:
        yield f"counted as one job each, as their number of waiting tasks is unknown: {row['arrays']} of the arrays"


def uncounted_notes(fetch: Fetch, scope: Scope, quantity: str | None) -> Iterator[str]:
    """`quantity` is a column of `jobs` without which an attempt cannot be counted, apart from its times."""
    [row], [old] = (fetch(scope.fill(query, quantity=Sql(quantity or "1"))) for query in (_UNCOUNTED, _UNCONFIRMED))
    unit = (quantity or "")[:3].upper()
    if row["attempts"]:
        what = f"{unit}s or start are" if quantity else "start is"
        yield f"not counted, as their {what} unknown: {row['attempts']} of the attempts, such as job {row['example']}"
    if old["attempts"]:
        yield (
            f"counted as still running after 30 days, with no time limit and no record of an end: {old['attempts']} of"
            f" the attempts, such as job {old['oldest']}"
        )
    if endless := row["endless"] + old["endless"]:  # they are known to be over, or have shown no sign of life
        yield (
            f"counted only while they were seen running, as their end is unknown: {endless} of the attempts,"
            f" such as job {row['endless_example'] or old['endless_example']}"
        )
    if row["unplaced_attempts"]:
        yield (
            f"not counted, as they have a run time but no start or end, so jobtide cannot place them in a period:"
            f" {row['unplaced_attempts']} of the attempts,"
            f" with {row['unplaced_hours']:.2f} {unit + '-' if unit else ''}hours"
        )
