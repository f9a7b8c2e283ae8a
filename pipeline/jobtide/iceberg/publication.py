"""One publication of all tables. It can be killed at any moment, and run again."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial

from pyiceberg.catalog import Catalog, load_catalog

from jobtide.config.iceberg import Iceberg
from jobtide.erasure import job_retention
from jobtide.erasure import lake_files as lake_erasure
from jobtide.iceberg import erasure, records, removal, views
from jobtide.lake import forgotten, manifest, modes
from jobtide.lake.layout import Lake
from jobtide.lake.reader import Reader
from jobtide.lake.writer import LakeWriter
from jobtide_connectors.errors import JobtideError

_OWNER = "jobtide.lake"  # a property of the namespace


def publish(lake: Lake, settings: Iceberg, keep_jobs: float | None = None, *, takes_over: bool = False) -> int:
    """Returns how many events and samples were new to Iceberg. A fault in one table does not hold back the others."""
    if takes_over:
        _check_may_take_over(lake)
    if manifest.identity(lake) is None:
        LakeWriter(lake).close()  # it gives a new lake, or one of an earlier release, its manifest
    with lake.locked("iceberg"), _explaining(settings):
        _make_closed(settings, lake)
        store, namespace = open_catalog(settings), settings.namespace
        store.create_namespace_if_not_exists(namespace)
        _claim(store, namespace, manifest.identity(lake) or "", takes_over=takes_over)
        if not lake_erasure.tables_are_clean(lake):
            with lake.locked("upkeep"):
                lake_erasure.erase(lake)
        erasure.erase(store, namespace, forgotten.read(lake))
        undone = removal.undone_files(lake)
        reader = Reader(lake, memory_limit="500MB", threads="1", temp_directory=str(lake.scratch("iceberg")))
        steps: list[Callable[..., int | None]] = []
        if not (incomplete := manifest.warning(lake)):
            steps.append(partial(removal.remove_undone, undone))
        steps += [partial(records.publish, each, lake, reader.database) for each in records.RECORDS]
        if not incomplete:
            steps += [partial(views.publish, each, reader) for each in views.VIEWS]
            if oldest := _oldest_kept(lake, keep_jobs):
                steps.append(partial(removal.remove_expired, oldest, reader))
        reader.define(["statement_lines"])
        steps.append(partial(views.publish_statements, reader.database))
        added, faults = 0, list[Exception]()
        for step in steps:
            try:
                added += step(store, namespace) or 0
            except OSError:  # the store is out, and each other table would wait for it as long
                raise
            except Exception as error:
                faults.append(error)
        if faults:
            raise faults[0]
        if incomplete:
            raise JobtideError(f"jobs and gpu_allocations are held back, as {incomplete}")
    return added


def _check_may_take_over(lake: Lake) -> None:
    """Iceberg may have the only other copy of the rows that a take-over removes."""
    if not lake.all_files():
        raise JobtideError(f"the lake {lake.root} is empty, so it cannot replace what Iceberg has")
    if incomplete := manifest.warning(lake):
        raise JobtideError(f"this lake cannot replace what Iceberg has, as {incomplete}")


def _oldest_kept(lake: Lake, keep_jobs: float | None) -> datetime | None:
    """The config counts too, because `keep_events` may leave the lake no job for `keep_jobs` to remove."""
    if keep_jobs:
        return datetime.fromtimestamp(job_retention.oldest_kept(keep_jobs), UTC)
    return job_retention.ended_before(lake)


def _make_closed(settings: Iceberg, lake: Lake) -> None:
    """pyiceberg would make them as the umask leaves them. A warehouse that has other tables stays as it is."""
    if (catalog := settings.local_catalog) and not catalog.exists():
        modes.make_file(catalog, like=lake.root)
    if warehouse := settings.local_warehouse:
        modes.make_folder(warehouse, like=lake.root)
        if modes.is_open(warehouse):
            modes.make_folder(warehouse / settings.namespace, like=lake.root)


def _claim(store: Catalog, namespace: str, identity: str, *, takes_over: bool) -> None:
    """A lake and its backups share an id. Another lake's rows could never be told apart from this one's again."""
    if (owner := store.load_namespace_properties(namespace).get(_OWNER)) not in (None, identity) and not takes_over:
        raise JobtideError(
            f"another lake publishes to the namespace {namespace}: choose another namespace, or if this lake replaces"
            " that one, run `jobtide publish --take-over` once"
        )
    if takes_over:
        removal.remove_all(store, namespace)  # first, so that no kill leaves the old rows under the new owner
    if owner != identity:
        store.update_namespace_properties(namespace, updates={_OWNER: identity})


def open_catalog(settings: Iceberg) -> Catalog:
    properties = settings.properties()
    return load_catalog(properties.pop("name", "default"), **properties)


def list_namespaces(settings: Iceberg, lake: Lake) -> list[str]:
    with _explaining(settings):
        _make_closed(settings, lake)
        return [".".join(each) for each in open_catalog(settings).list_namespaces()]


@contextmanager
def _explaining(settings: Iceberg) -> Iterator[None]:
    """Catalogs and stores raise errors of many kinds, whose messages may quote a secret."""
    try:
        yield
    except Exception as error:
        text = re.sub(r"(?<=://)[^/\s@]+@", "", str(error) or type(error).__name__)
        for secret in settings.secrets().values():
            text = text.replace(secret, "...")
        raise JobtideError(f"cannot publish to Iceberg: {text[:500]}") from None
