"""Keeps forgotten people, and with pseudonyms everyone, out of the text of `log_lines`."""

from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from jobtide.core.privacy import pseudonym
from jobtide.lake import commits, damage, forgotten, log_files, log_writer, manifest, rules
from jobtide.lake.layout import Lake
from jobtide.lake.log_writer import Hide
from jobtide.lake.sql import quoted
from jobtide.logs import people
from jobtide.model.forgotten import SHORTEST_UID, Forgotten, is_pseudonym

# A cgroup's path, and the line with which a node's daemon starts a job, give the job together with its owner's uid.
_UIDS = r"""
SELECT DISTINCT uid FROM (
    SELECT cluster, logged_at, unnest([
        regexp_extract(message, '^(?:oom-kill:|Task in )[^ ]*?/uid_(\d+)/job_(\d+)', ['uid', 'job_id']),
        regexp_extract(message, '^Launching batch job (\d+) for UID (\d+)', ['job_id', 'uid'])
    ], recursive := true)
    FROM log_lines WHERE contains(message, '/uid_') OR contains(message, ' for UID ')
)
JOIN job_spans USING (cluster, job_id)
WHERE user_name IN ({}) AND len(uid) >= {} AND logged_at BETWEEN queued_at AND counted_until + INTERVAL 1 MINUTE
"""


def hider(lake: Lake, key: bytes | None) -> Hide | None:
    """Raises UsageError if the lake needs another key. A login is known anywhere in a line once it has had a job."""
    rules.check(lake, key)
    gone = forgotten.read(lake)
    if not (key or gone):
        return None
    users = _names(lake) if key else set()

    def in_place(name: str) -> str:
        return _forgotten_as(gone, name) or (pseudonym(name, key) if key else name)

    def anywhere(word: str) -> str:
        if stand_in := _forgotten_as(gone, word):
            return stand_in
        return keyed if key and (keyed := pseudonym(word, key)) in users else word

    return lambda messages: people.hidden(messages, in_place, anywhere)


def erase(lake: Lake, gone: Forgotten, on_file: Callable[[Path], object]) -> None:
    def rename(name: str) -> str:
        return _forgotten_as(gone, name) or name

    _rewrite(lake, lambda messages: people.hidden(messages, rename, rename), on_file)


def apply_key(lake: Lake, key: bytes | None, renamed: dict[str, str]) -> None:
    """For lines that were copied from a lake with another key, or none. `renamed` has that lake's pseudonyms."""
    if not lake.names([log_files.TABLE]):
        return
    if renamed:
        _rewrite(lake, lambda texts: people.with_other_pseudonyms(texts, renamed), lambda path: None)
    if key and (hide := hider(lake, key)):
        _rewrite(lake, hide, lambda path: None)


def _rewrite(lake: Lake, hide: Hide, on_file: Callable[[Path], object]) -> None:
    with lake.locked("logs"):  # a commit that began before they were forgotten has ended by now
        names = commits.listing(lake, [log_files.TABLE])
    for path in (lake.root / name for name in names):
        with lake.locked("logs"), commits.changing(lake, "logs") as draft_of:
            if path.exists() and damage.is_intact(lake, path, manifest.read(lake)):
                lines = log_writer.read(path)
                if not (changed := log_writer.hidden(lines, hide)).equals(lines):
                    log_writer.write(draft_of(path), changed)
        on_file(path)


def uids_of(lake: Lake, names: Collection[str]) -> set[str]:
    """Returns the uids that the logs give for these users' jobs."""
    if not lake.names([log_files.TABLE]):
        return set()
    from jobtide.lake.reader import Reader

    return {row["uid"] for row in Reader(lake).fetch(_UIDS.format(", ".join(map(quoted, names)), SHORTEST_UID))}


def _forgotten_as(gone: Forgotten, name: str) -> str | None:
    holders = (gone.holders_of_uid(name) if name.isdecimal() else gone.holders(name)) if gone else []
    return holders[0].pseudonym if holders else None


def _names(lake: Lake) -> set[str]:
    return {name for jobs in _of_jobs(lake, "user_name") for name in pc.unique(jobs["user_name"]).to_pylist()}


def new_names(old: Lake, new: Lake) -> dict[str, str]:
    """By their pseudonyms in the old lake, going by some attempts of each user."""
    owners: dict[str, str] = {}
    for jobs in _of_jobs(old, "run_key", "user_name"):
        some = jobs.drop_null().group_by("user_name").aggregate([("run_key", "max")]).to_pylist()
        owners |= {row["run_key_max"]: row["user_name"] for row in some if is_pseudonym(row["user_name"])}
    is_chosen = pc.field("run_key").isin(pa.array(owners, pa.string()))
    rows = (row for jobs in _of_jobs(new, "run_key", "user_name") for row in jobs.filter(is_chosen).to_pylist())
    pairs = ((owners[row["run_key"]], row["user_name"]) for row in rows)
    return {before: after for before, after in pairs if after and after != before}


def _of_jobs(lake: Lake, *columns: str) -> Iterator[pa.Table]:
    for path in filter(None, (commits.located(lake, name) for name in commits.listing(lake, ["jobs"]))):
        yield pq.ParquetFile(path).read(columns)
