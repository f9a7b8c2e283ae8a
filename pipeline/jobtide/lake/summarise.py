"""Writing the lake's summary anew when it has fallen behind. Only the lake's writer may."""

import logging
import shutil
import uuid
from pathlib import Path

import msgspec

from jobtide.lake import catalog
from jobtide.lake.layout import Lake, sync
from jobtide.lake.summary import FAMILIES, VIEWS, Listing, Manifest, Summary

SMALL = 16 << 20  # bytes of events up to which a lake is quick as it is
TOLERATED = 2 << 20  # bytes that a reader may have to work through on top of the summary
TOLERATED_SHARE = 0.002  # the larger the lake, the longer its summary takes to write
SLICE = 50_000  # jobs worked out at a time
log = logging.getLogger("jobtide")


def summarise(lake: Lake, draft: Path) -> None:
    files = {family: lake.files(family) for family in FAMILIES}
    summary, total = Summary.find(lake, files), _size(files)
    days = {path.parent.name for paths in files.values() for path in paths}
    # What retention has removed must not live on in the summary.
    is_clean = summary and days.issuperset(summary.reduced_days)
    if summary and is_clean and _size(summary.new) <= max(TOLERATED, total * TOLERATED_SHARE):
        return
    outdated = list(lake.summaries.glob("*"))
    if total > SMALL and _write(summary, files, sorted(days), draft):
        lake.summaries.mkdir(exist_ok=True)
        draft.rename(lake.summaries / uuid.uuid4().hex)
    for folder in outdated:
        shutil.rmtree(folder)


def _write(summary: Summary | None, files: Listing, days: list[str], folder: Path) -> bool:
    import duckdb  # most runs have no need of it

    folder.mkdir()
    try:
        _write_tables(summary, files, days, folder)
    except duckdb.Error as error:
        log.warning("the lake's summary could not be written, so queries on jobs will be slow: %s", error)
        return False
    (folder / "manifest.json").write_bytes(msgspec.json.encode(Manifest.of(files, folder)))
    for path in (*folder.iterdir(), folder):
        sync(path)
    return True


def _write_tables(summary: Summary | None, files: Listing, days: list[str], folder: Path) -> None:
    from jobtide.lake import reader, shortcuts

    with reader.empty(memory_limit="300MB", threads="2", temp_directory=str(folder / "spill")) as database:

        def store(name: str, query: str) -> None:
            database.sql(query).write_parquet(str(folder / f"stored_{name}.parquet"), compression="zstd")

        shortcuts.create_names(database, summary.new if summary else files, summary)
        database.execute("CREATE TABLE days AS SELECT unnest(?) AS day", [days])
        # In order, so that the statistics of a row group rule out most names.
        store("names", "SELECT DISTINCT * FROM scratch.names SEMI JOIN days USING (day) ORDER BY name")
        store("news", shortcuts.news(summary.new if summary else files, summary))
        if summary:
            shortcuts.follow_changes(database, files, summary)
            for view in VIEWS:
                store(f"{view}-kept", shortcuts.untouched(summary, view))
        changed = "scratch.touched" if summary else "(SELECT DISTINCT cluster, name FROM scratch.names)"
        [(count,)] = database.execute(f"CREATE TABLE changed AS FROM {changed} ORDER BY name").fetchall()
        names = f"FROM read_parquet({catalog.literal(folder / 'stored_names.parquet')}, hive_partitioning = false)"
        database.execute(f"CREATE OR REPLACE VIEW scratch.names AS {names}")
        for start in range(0, count, SLICE):
            some = f"FROM changed WHERE rowid >= {start} AND rowid < {start + SLICE}"
            relevant = shortcuts.follow(database, files, some)
            for step in shortcuts.recent(relevant, stored=("jobs", "job_facts")).values():
                database.execute(step)
            own = f"(cluster, job_id) IN (SELECT (cluster, name) {some})"
            for view in VIEWS:
                store(f"{view}-{start}", f"FROM scratch.recent_{view} WHERE {own} ORDER BY job_id")


def _size(files: Listing) -> int:
    return sum(path.stat().st_size for paths in files.values() for path in paths)
