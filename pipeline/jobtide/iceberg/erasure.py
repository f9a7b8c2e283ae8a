"""Takes forgotten people out of the published tables, including the rows that the lake no longer has."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.catalog import Catalog
from pyiceberg.expressions import AlwaysTrue
from pyiceberg.table import FileScanTask, Table

from jobtide.erasure import row_erasure
from jobtide.iceberg import tables
from jobtide.model.forgotten import Forgotten

_FORGOTTEN = "jobtide.forgotten"  # a property of the namespace: how far the list of forgotten people has been applied


def erase(store: Catalog, namespace: str, people: Forgotten) -> None:
    reached = " ".join([str(len(people)), *(person.pseudonym for person in people.people[-1:])])
    if not people or store.load_namespace_properties(namespace).get(_FORGOTTEN) == reached:
        return
    found = {name[-1]: store.load_table(name) for name in store.list_tables(namespace)}
    jobs = tables.read(found["job_events"], AlwaysTrue(), row_erasure.OF_JOB_NAMES) if "job_events" in found else ()
    names = row_erasure.job_names((pa.Table.from_batches([batch]) for batch in jobs), people)
    # Alerts come first, while the names of the jobs are still known.
    for name, table in sorted(found.items(), key=lambda item: item[0] != "alert_events"):
        if tables.PUBLISHED not in table.properties:
            continue
        for task in _mentioning(name, table, people):
            with tables.changing(table, {}) as change:
                change.replace_file(task.file, row_erasure.without(tables.read_file(table, task), name, people, names))
            if len(table.snapshots()) > 50:
                tables.expire_snapshots(table, 1)
        tables.expire_snapshots(table, 1)
    store.update_namespace_properties(namespace, updates={_FORGOTTEN: reached})


def _mentioning(name: str, table: Table, people: Forgotten) -> Iterator[FileScanTask]:
    columns = tuple(row_erasure.naming_columns(name, table.schema().column_names))
    for task in list(table.scan().plan_files()) if columns else ():
        if pc.any(row_erasure.mentioning(tables.read_file(table, task, columns), name, people)).as_py():
            yield task
