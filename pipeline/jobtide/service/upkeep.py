"""A round of upkeep: retention, erasure and merges.

Only the process that holds the lake's writer lock may run it. That process can keep writing in the meantime.
"""

import logging
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from jobtide.billing import erased_matches
from jobtide.config.settings import Config
from jobtide.erasure import job_retention, lake_files
from jobtide.erasure.job_retention import oldest_kept
from jobtide.gpus import samples
from jobtide.gpus.summarise_samples import summarise_samples
from jobtide.lake import archive, commits, damage, log_writer, manifest, merging, statements
from jobtide.lake.layout import Lake, commit_of
from jobtide.lake.writer import LakeWriter
from jobtide.model.schemas import FAMILIES
from jobtide_connectors import clock

AT_A_TIME = 30  # folders that are merged in one commit
log = logging.getLogger("jobtide")


class _NotRecorded(Exception):
    """The writer has changed nothing yet, so it can go on."""


def tend_tables(writer: LakeWriter, config: Config) -> None:
    """The part of upkeep that only the writer can do. The caller commits before and after it, and then runs the rest.

    Attempts are priced from the committed files before they go, so retention waits a round if tables had to be rebuilt.
    """

    def record_use(run_keys: list[str]) -> None:
        from jobtide.billing import expired_use

        try:
            expired_use.record(writer.lake, config.tariff, config.budgets, run_keys)
        except Exception as error:
            raise _NotRecorded(error) from error

    if config.rate:
        erased_matches.note_rates(writer.lake, (rate.match for rate in config.rate))
    if not writer.restore_tables() and (config.keep_events or config.keep_jobs):
        with _trying_to("remove old jobs", _NotRecorded):
            writer.expire(oldest_kept(config.keep_jobs), oldest_kept(config.keep_events), record_use)


def run_upkeep(
    lake: Lake,
    keep_raw: float | None,
    keep_events: float | None,
    keep_samples: float | None = None,
    keep_jobs: float | None = None,
    keep_logs: float | None = None,
) -> None:
    with lake.locked("upkeep"):
        steps: dict[str, Callable[[], None]] = {
            "look for damaged files": partial(damage.set_aside_suspects, lake),
            "list the closed months": partial(statements.note_closed, lake),
            "remove old days": partial(_expire, lake, keep_raw, keep_events, keep_samples, keep_logs),
            "remove old jobs": lambda: job_retention.expire_jobs(lake, keep_jobs) if keep_jobs else None,
            "erase forgotten people": partial(_erase, lake),
            "merge files": partial(_merge_crowded, lake),
            "merge GPU samples": partial(samples.merge_small_files, lake),
            "merge log lines": partial(log_writer.merge_small_files, lake),
            "summarise GPU samples": partial(summarise_samples, lake),
        }
        for what, step in steps.items():
            with _trying_to(what):
                step()


@contextmanager
def _trying_to(what: str, caught: type[Exception] = Exception) -> Iterator[None]:
    """Logs an error instead of raising it. Upkeep can wait for its next round, but capture must not stop."""
    try:
        yield
    except caught as error:
        log.warning("upkeep could not %s, and will try again: %s", what, error)


def _expire(
    lake: Lake, keep_raw: float | None, keep_events: float | None, keep_samples: float | None, keep_logs: float | None
) -> None:
    # An account or a GPU is announced only once, and a price may rest on a fault.
    events = {lake.table(family): keep_events for family in FAMILIES if family not in ("account", "device", "fault")}
    tables = {lake.raw: keep_raw, lake.samples: keep_samples, lake.log_lines: keep_logs} | events
    for table, oldest in ((table, _name_of_day(keep)) for table, keep in tables.items() if keep):
        with (
            lake.locked("samples") if table == lake.samples else nullcontext(),
            lake.locked("logs") if table == lake.log_lines else nullcontext(),
            commits.changing(lake, "upkeep") as draft_of,
        ):
            for name in {*manifest.read(lake), *lake.names([table.name])}:
                if f"{table.name}/" < name < f"{table.name}/{oldest}":
                    draft_of(lake.root / name).touch()
        for day in (day for day in (lake.damaged / table.name).glob("day=*") if day.name < oldest):
            shutil.rmtree(day)
    commits.drop_replaced(lake, commits.GRACE)


def _erase(lake: Lake) -> None:
    """While `jobtide forget` runs, it does this work itself, in a process of its own."""
    if lake.forgotten.exists() and not lake.is_locked("eraser"):
        lake_files.erase(lake)


def _merge_crowded(lake: Lake) -> None:
    with commits.locked(lake):  # so that either all or none of a commit's files are merged
        entries = manifest.read(lake)
    crowded = merging.crowded_days(lake, entries, _name_of_day(0))
    # A merged file must be either all clean or all unread, since the erasure goes on after the last file that it read.
    cleaned = lake_files.cleaned_through(lake)
    unread = {path.parent for path in archive.files(lake) if cleaned is not None and commit_of(path) > cleaned}

    def merge(days: list[Path]) -> None:
        with commits.changing(lake, "upkeep") as draft_of:
            for day in days:
                merging.merge(lake, day, crowded[day], entries, draft_of)

    due = [day for day in crowded if day not in unread]
    for days in (due[start : start + AT_A_TIME] for start in range(0, len(due), AT_A_TIME)):
        try:
            merge(days)
        except Exception:  # one day must not hold up the others
            for day in days:
                with _trying_to(f"merge {day}"):
                    merge([day])


def _name_of_day(seconds_ago: float) -> str:
    return f"day={datetime.fromtimestamp(clock.now() - seconds_ago, UTC).date()}"
