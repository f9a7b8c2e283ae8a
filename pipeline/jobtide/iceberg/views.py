"""Publishes the views whose rows change, such as `jobs`. The months that have changed are replaced in one commit.

The lake's rows replace Iceberg's. But an ended attempt that the lake no longer has stays, until `removal` takes it.
"""

from datetime import UTC, datetime
from typing import NamedTuple

import duckdb
from dateutil.relativedelta import relativedelta
from pyiceberg.catalog import Catalog
from pyiceberg.expressions import BooleanExpression, parser
from pyiceberg.table import Table
from pyiceberg.transforms import IdentityTransform, MonthTransform

from jobtide.iceberg import tables
from jobtide.lake.reader import Reader

UNENDED = "none"  # the partition of the rows that have no end yet
# An attempt may have had another key when it was published.
KNOWN = "CREATE OR REPLACE TABLE known AS SELECT run_key FROM jobs UNION SELECT former_key FROM former_keys"
# After a restore, the lake may have an attempt under a provisional key, and Iceberg under its final one.
_KEEP = """
CREATE OR REPLACE TABLE kept AS
FROM (FROM stored ANTI JOIN known USING (run_key) WHERE {ended} IS NOT NULL) theirs
ANTI JOIN ours ON ours.cluster = theirs.cluster AND ours.job_id = theirs.job_id AND (
    abs(epoch(ours.{ended}) - epoch(theirs.{ended})) <= 5
    OR ours.{started} >= theirs.{started} - INTERVAL 5 SECONDS AND ours.{started} < theirs.{ended}
)
"""


class View(NamedTuple):
    name: str
    started: str
    ended: str  # the column that gives a row its month


VIEWS = [View("jobs", "started_at", "ended_at"), View("gpu_allocations", "allocated_at", "released_at")]


def publish(view: View, reader: Reader, store: Catalog, namespace: str) -> None:
    month_of, database = f"coalesce(strftime({view.ended}, '%Y-%m'), '{UNENDED}')", reader.database
    reader.query(f"CREATE OR REPLACE TABLE ours AS FROM {view.name}")
    reader.query(KNOWN)
    schema = database.sql("FROM ours LIMIT 0").to_arrow_table().schema
    table = tables.open_table(store, f"{namespace}.{view.name}", schema, view.ended, MonthTransform())
    fingerprints = f"SELECT {month_of}, md5(sum(hash(ours))::TEXT) FROM ours GROUP BY ALL"
    now, before = dict(database.execute(fingerprints).fetchall()), tables.published(table)
    changed = {month: now.get(month) for month in now.keys() | before.keys() if now.get(month) != before.get(month)}
    if changed:
        with tables.changing(table, changed) as change:
            for month in sorted(changed):
                rows = _rows_of(view, month)
                database.register("stored", tables.read(table, rows))
                database.execute(_KEEP.format(started=view.started, ended=view.ended))
                change.delete(rows)
                change.append(database.sql(f"FROM kept UNION ALL BY NAME FROM ours WHERE {month_of} = '{month}'"))
    tables.expire_snapshots(table)


def outdated(table: Table) -> dict[str, str]:
    """Returns the record of publications that makes the next one replace every month."""
    return dict.fromkeys(tables.published(table), "")


def publish_statements(database: duckdb.DuckDBPyConnection, store: Catalog, namespace: str) -> None:
    schema = database.sql("FROM statement_lines LIMIT 0").to_arrow_table().schema
    table = tables.open_table(store, f"{namespace}.statement_lines", schema, "statement", IdentityTransform())
    fingerprints = "SELECT statement, md5(sum(hash(statement_lines))::TEXT) FROM statement_lines GROUP BY ALL"
    for month, fingerprint in database.execute(fingerprints).fetchall():
        if tables.published(table).get(month) != fingerprint:
            with tables.changing(table, {month: fingerprint}) as change:
                change.delete(parser.parse(f"statement = '{month}'"))
                change.append(database.sql(f"FROM statement_lines WHERE statement = '{month}'"))
    tables.expire_snapshots(table)


def _rows_of(view: View, month: str) -> BooleanExpression:
    if month == UNENDED:
        return parser.parse(f"{view.ended} IS NULL")
    start = datetime.strptime(month, "%Y-%m").replace(tzinfo=UTC)
    return tables.between(view.ended, start, start + relativedelta(months=1))
