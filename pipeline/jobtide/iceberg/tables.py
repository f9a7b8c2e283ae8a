"""Creates, changes and tidies one Iceberg table."""

import json
import uuid
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any

import duckdb
import pyarrow as pa
from pyiceberg.catalog import Catalog
from pyiceberg.exceptions import NoSuchTableError
from pyiceberg.expressions import AlwaysTrue, BooleanExpression, parser
from pyiceberg.io.pyarrow import ArrowScan
from pyiceberg.manifest import DataFile
from pyiceberg.table import FileScanTask, Table, Transaction
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.transforms import Transform

from jobtide.model.forgotten import PERSON_COLUMNS, TEXT_COLUMNS

PUBLISHED = "jobtide.published"  # the table property that says what each partition held when it was last published
KEPT_COMMITS = 6  # so that a query that began before a commit can still read its files
ROWS_AT_ONCE, BYTES_AT_ONCE = 20_000, 128 << 20
_COMMIT = "jobtide.commit"  # a commit may consist of several snapshots
_PERSONAL = sorted({*PERSON_COLUMNS, *(name for names in TEXT_COLUMNS.values() for name in names)})
_PROPERTIES = {
    "read.parquet.vectorization.enabled": "false",  # Spark's vectorized reader fails on pyarrow's booleans
    "commit.manifest-merge.enabled": "true",
    "commit.manifest.min-count-to-merge": "10",
    "write.metadata.delete-after-commit.enabled": "true",
    "write.metadata.previous-versions-max": "10",
}


def open_table(catalog: Catalog, name: str, schema: pa.Schema, column: str, transform: Transform[Any, Any]) -> Table:
    """Creates the table, partitioned by `column`, or adds the columns that it lacks."""
    try:
        table = catalog.load_table(name)
    except NoSuchTableError:
        with catalog.create_table_transaction(name, schema, properties=_PROPERTIES | _unquoted(schema)) as creation:  # noqa: SIM117
            with creation.update_spec() as spec:
                spec.add_field(column, transform)
        return catalog.load_table(name)
    if not set(schema.names) <= {field.name for field in table.schema().fields}:
        with table.transaction() as change:
            with change.update_schema() as update:
                update.union_by_name(schema)
            change.set_properties(_unquoted(schema))
    return table


def _unquoted(schema: pa.Schema) -> dict[str, str]:
    """The metadata must not quote a name, which would outlive `jobtide forget` there.

    Catalogs that are built on the Java library refuse this setting for a column that the table lacks.
    """
    return {f"write.metadata.metrics.column.{name}": "counts" for name in _PERSONAL if name in schema.names}


def published(table: Table) -> dict[str, Any]:
    return dict(json.loads(table.properties.get(PUBLISHED, "{}")))


def between(column: str, start: datetime, end: datetime) -> BooleanExpression:
    return parser.parse(f"{column} >= '{start.isoformat()}' AND {column} < '{end.isoformat()}'")


def read(table: Table, rows: BooleanExpression, columns: Sequence[str] = ("*",)) -> pa.RecordBatchReader:
    return table.scan(rows, tuple(columns)).to_arrow_batch_reader()


def read_file(table: Table, task: FileScanTask, columns: tuple[str, ...] = ("*",)) -> pa.Table:
    projection = table.scan(selected_fields=columns).projection()
    return ArrowScan(table.metadata, table.io, projection, AlwaysTrue()).to_table([task])


class Change:
    def __init__(self, transaction: Transaction) -> None:
        self._transaction, self._mark = transaction, {_COMMIT: uuid.uuid4().hex}

    def delete(self, rows: BooleanExpression) -> None:
        with warnings.catch_warnings(action="ignore"):  # it warns if there are none
            self._transaction.delete(rows, self._mark)

    def replace_file(self, file: DataFile, rows: pa.Table) -> None:
        with self._transaction.update_snapshot(self._mark).overwrite() as overwrite:
            overwrite.delete_data_file(file)
        if len(rows):
            self._transaction.append(rows, self._mark)

    def note(self, name: str, value: str) -> None:
        self._transaction.set_properties({name: value})

    def append(self, rows: duckdb.DuckDBPyRelation) -> None:
        batches: list[pa.RecordBatch] = []
        for batch in rows.to_arrow_reader(ROWS_AT_ONCE):
            batches.append(batch)
            if sum(each.nbytes for each in batches) > BYTES_AT_ONCE:
                self._transaction.append(pa.Table.from_batches(batches), self._mark)
                batches = []
        if sum(map(len, batches)):
            self._transaction.append(pa.Table.from_batches(batches), self._mark)


@contextmanager
def changing(table: Table, partitions: dict[str, Any]) -> Iterator[Change]:
    """The rows and the record of what was published commit together, or not at all."""
    transaction = table.transaction()
    yield Change(transaction)
    record = {name: value for name, value in (published(table) | partitions).items() if value is not None}
    transaction.set_properties({PUBLISHED: json.dumps(record, separators=(",", ":"))}).commit_transaction()


def expire_snapshots(table: Table, kept_commits: int = KEPT_COMMITS) -> None:
    """pyiceberg only forgets a snapshot. So its own files are deleted first, which is safe to repeat."""
    snapshots = sorted(table.snapshots(), key=lambda snapshot: snapshot.sequence_number or 0)
    commits = list(dict.fromkeys(map(_commit_of, snapshots)))[-kept_commits:]
    named = {reference.snapshot_id for reference in table.refs().values()}
    kept = [each for each in snapshots if _commit_of(each) in commits or each.snapshot_id in named]
    if not (expired := [each for each in snapshots if each not in kept]):
        return
    needed = set(_files(table, kept, missing_ok=False))
    unneeded = [path for path in dict.fromkeys(_files(table, expired, missing_ok=True)) if path not in needed]
    for path in reversed(unneeded):
        with suppress(FileNotFoundError):
            table.io.delete(path)
    table.maintenance.expire_snapshots().by_ids([each.snapshot_id for each in expired]).commit()


def _commit_of(snapshot: Snapshot) -> str:
    return str((snapshot.summary and snapshot.summary.get(_COMMIT)) or snapshot.snapshot_id)


def _files(table: Table, snapshots: list[Snapshot], *, missing_ok: bool) -> Iterator[str]:
    """Yields each file before the files that it lists."""
    seen, gone = set[str](), (FileNotFoundError,) * missing_ok
    for snapshot in snapshots:
        yield snapshot.manifest_list
        with suppress(*gone):
            for manifest in (each for each in snapshot.manifests(table.io) if each.manifest_path not in seen):
                seen.add(manifest.manifest_path)
                yield manifest.manifest_path
                with suppress(*gone):
                    yield from (entry.data_file.file_path for entry in manifest.fetch_manifest_entry(table.io))
