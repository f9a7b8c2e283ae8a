"""Reading a lake with the help of its summary. Work is done in the schema `scratch`.

`names` has a row for each id of a job, each other id that it goes by, and each day on which events mention the two.
"""

import re
from collections.abc import Sequence

from duckdb import DuckDBPyConnection as Database

from jobtide.lake import catalog
from jobtide.lake.summary import FAMILIES, NEWS, STEPS, VIEWS, Listing, Summary

_IDS = {"job": "job_id, display_id, array_job_id, het_job_id", "gres": "job_id, display_id"}
# Views that are the stored ones without these columns.
_PARTS_OF = {
    "jobs": ("job_facts", "queued_at, last_seen, told_by"),
    "gpu_allocations": (
        "gpu_facts",
        "display_id, partition, qos, state, queued_at, started_at, ended_at, time_limit_seconds, suspended_seconds,"
        " last_seen, told_by",
    ),
}
QUICKER = {*VIEWS, *_PARTS_OF, "job_news"}
_NO_IDS = "SELECT '' AS cluster, '' AS job_id, '' AS id, '' AS filename WHERE false"


def files_of_jobs(database: Database, summary: Summary, files: Listing, ids: Sequence[str]) -> Listing:
    """Without the days on which nothing is said of these jobs."""
    create_names(database, summary.new, summary)
    return follow(database, files, f"FROM scratch.names WHERE name IN ({_literals(ids)})")


def quickened(
    database: Database, summary: Summary, files: Listing, statements: dict[str, str], only: Sequence[str]
) -> dict[str, str]:
    """The catalog's statements, with a quicker one for each view that has one. With `only`, other jobs may be stale."""
    rows = {view: f"FROM {summary.table(view)}" if summary.is_current else untouched(summary, view) for view in VIEWS}
    rows |= {view: f"SELECT * EXCLUDE ({rest}) {rows[wide]}" for view, (wide, rest) in _PARTS_OF.items()}
    if not summary.is_current:
        create_names(database, summary.new, summary)
        relevant = files_of_jobs(database, summary, files, only) if only else follow_changes(database, files, summary)
        statements = recent(relevant) | statements
        rows = {view: f"{stored} UNION ALL FROM scratch.recent_{view}" for view, stored in rows.items()}
    rows["job_news"] = news(summary.new, summary)
    return statements | {view: f"CREATE VIEW {view} AS {query}" for view, query in rows.items()}


def news(new: Listing, summary: Summary | None) -> str:
    """Of the view `job_news`, the extremes in each file."""
    parts = [f"FROM {summary.table('news')} WHERE file NOT IN ({_literals(['', *summary.lost])})"] if summary else []
    if new["job"]:
        rows = NEWS.replace("FROM job_events", f", filename {catalog.table('job', new['job'])}")
        file = "regexp_extract(filename, '[^/]*/[^/]*/[^/]*$') AS file"
        columns = f"cluster, source, min(first_at) AS first_at, max(told_at) AS told_at, {file}"
        parts.append(f"SELECT {columns} FROM ({rows}) GROUP BY ALL")
    return " UNION ALL ".join(parts)


def create_names(database: Database, new: Listing, summary: Summary | None) -> None:
    mentions = [
        f"({catalog.table(family, new[family])} SELECT cluster, job_id, unnest([{_IDS[family]}]) AS id, filename)"
        for family in FAMILIES
        if new[family]
    ]
    stored = f"UNION ALL FROM {summary.table('names')}" if summary else ""
    database.execute(f"""
        CREATE SCHEMA IF NOT EXISTS scratch;
        CREATE TABLE IF NOT EXISTS scratch.mentions AS
        SELECT DISTINCT cluster, job_id AS name, id AS other, regexp_extract(filename, '(day=[^/]*)/[^/]*$', 1) AS day
        FROM (SELECT DISTINCT * FROM ({" UNION ALL ".join(mentions) or _NO_IDS}) WHERE id IS NOT NULL);
        CREATE OR REPLACE VIEW scratch.new_names AS
        FROM scratch.mentions UNION ALL SELECT cluster, other, name, day FROM scratch.mentions WHERE other <> name;
        CREATE OR REPLACE VIEW scratch.names AS FROM scratch.new_names {stored}
    """)


def follow_changes(database: Database, files: Listing, summary: Summary | None) -> Listing:
    if not (summary and summary.reduced_days):
        return follow(database, files, "FROM scratch.new_names")
    days = _literals(summary.reduced_days)
    seeds = f"FROM scratch.new_names UNION ALL FROM {summary.table('names')} WHERE day IN ({days})"
    return follow(database, files, seeds)


def follow(database: Database, files: Listing, seeds: str) -> Listing:
    """Fill `touched` with the seeds' names and all that are linked to them. Returns the files that mention any."""
    database.execute(f"CREATE OR REPLACE TABLE scratch.touched AS SELECT DISTINCT cluster, name FROM ({seeds})")
    meet = "CREATE OR REPLACE TABLE scratch.met AS FROM scratch.names SEMI JOIN scratch.touched USING (cluster, name)"
    spread = "INSERT INTO scratch.touched SELECT cluster, other FROM scratch.met EXCEPT FROM scratch.touched"
    while database.execute(meet).execute(spread).fetchall() != [(0,)]:
        pass
    days = {day for (day,) in database.execute("SELECT DISTINCT day FROM scratch.met").fetchall()}
    return files | {family: [path for path in files[family] if path.parent.name in days] for family in FAMILIES}


def recent(files: Listing, *, stored: tuple[str, ...] = ()) -> dict[str, str]:
    """Statements that work the views out for the `touched` jobs alone. Those `stored` are done once, as tables."""
    steps = {
        f"{family}_events": f"CREATE TABLE {family}_events AS SELECT * EXCLUDE (event_id, entity, summary) "
        for family in FAMILIES
    } | {name: step.replace("VIEW", "TABLE" if name in stored else "VIEW", 1) for name, step in STEPS.items()}
    names = re.compile(rf"\b({'|'.join(steps)})\b")
    steps = {
        name: names.sub(r"scratch.recent_\1", step).replace(" ", " OR REPLACE ", 1) for name, step in steps.items()
    }
    for family in FAMILIES:
        steps[f"{family}_events"] += _joined(f"({catalog.table(family, files[family])})", "SEMI")
    return {f"recent_{name}": step for name, step in steps.items()}


def untouched(summary: Summary, view: str) -> str:
    return _joined(summary.table(view), "ANTI")


def _literals(texts: Sequence[str]) -> str:
    return ", ".join(map(catalog.quoted, texts))


def _joined(rows: str, how: str) -> str:
    return f"FROM {rows} r {how} JOIN scratch.touched t ON t.cluster = r.cluster AND t.name = r.job_id"
