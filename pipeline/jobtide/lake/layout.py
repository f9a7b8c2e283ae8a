"""The folder layout of a lake, its locks and its format version."""

import fcntl
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Literal

import msgspec

from jobtide.lake import modes
from jobtide.model import rows
from jobtide.model.schemas import FAMILIES
from jobtide_connectors.errors import JobtideError, UsageError

VERSION = 2
ERASED_MATCHES, EXPIRED_USE, ENTRIES = "erased_matches", "expired_use", "entries"  # see `billing_tables`
TABLES = (
    *(f"{family}_events" for family in FAMILIES),
    *rows.TABLES,
    *("gpu_samples", "log_lines", "undone", ERASED_MATCHES, EXPIRED_USE, ENTRIES),
)
# The columns of `undone`: what an undo removed, and the latest month that was closed at that time.
UNDONE = ("event_id", "run_key", "last_statement")
CHANGING = "changing.parquet"  # stands in a folder while its files are replaced, so that other programs fail to read it
_URL = re.compile(r"(^|/)[A-Za-z][A-Za-z0-9+]+:(/|$)")  # Path turns the // of a URL into one slash


class Busy(JobtideError):
    """Another process holds the lock for this role."""


class Marker(msgspec.Struct):
    format: int


class Lake:
    def __init__(self, root: Path) -> None:
        if _URL.search(str(root)) and not root.exists():
            raise UsageError(
                f"the lake {root} looks like a URL, but a lake is a folder: use a local or NFS path. To have it in"
                " object storage too, add an [iceberg] section, or copy the folder that `jobtide backup` writes"
            )
        self.root = root
        self.raw = root / "raw"
        self.imports = self.raw / "imports.json"
        self.manifest = root / "manifest"
        self.replaced = root / "replaced"  # earlier files of `jobs`, kept a while for the readers that began with them
        self.samples = root / "gpu_samples"
        self.log_lines = root / "log_lines"
        self.sample_summaries = root / "gpu_summary"
        self.gpu_map = root / "gpu_map.parquet"
        self.statements = root / "statements"
        self.forgotten = root / "forgotten.json"
        self.pseudonyms = root / "pseudonyms.json"
        self.job_retention = root / "job_retention.parquet"
        self.tails = root / "tails"  # which rotated copies are older than each tailed source; it outlives the spool
        self.state = root / "state"
        self.spool = self.state / "spool.sqlite"
        self.log_spool = self.state / "log_spool.sqlite"  # lines of nodes' logs, which must not hold up the other
        self.log_edges = self.state / "log_edges"  # where ingested logs begin and end
        self.ledger = self.state / "ledger.sqlite"
        self.alerts = self.state / "alerts.sqlite"
        self.staging = self.state / "staging"
        self.damaged = self.state / "damaged"
        self.backup_marker = self.state / "backup"  # exists as long as only `jobtide backup` has written to a backup

    def table(self, family: str) -> Path:
        return self.root / f"{family}_events"

    def files(self, family: str) -> list[Path]:
        return [self.root / name for name in sorted(self.names([f"{family}_events"]))]

    @property
    def unarchived(self) -> tuple[Path, Path]:
        """The tables whose rows are not in the raw archive, and have no ids in the ledger."""
        return self.samples, self.log_lines

    def has_samples(self) -> bool:
        return any(self.samples.glob("day=*/*.parquet"))

    def names(self, tables: Iterable[str] = (*TABLES, "raw")) -> list[str]:
        """Lists the files in the tables' folders. `commits.listing` is safe from changes that are under way."""
        found = []
        for table in tables:
            for part in _entries(f"{self.root}/{table}"):
                names = _entries(f"{self.root}/{table}/{part}") if part.startswith(("day=", "month=")) else []
                found += [f"{table}/{part}/{name}" for name in names if _is_data(table, name)]
        return found

    def has_only_events(self) -> bool:
        return lacks_tables(self.names(["jobs", "job_sources", "job_events"]))

    def all_files(self) -> list[Path]:
        """Returns the files of every table and of the raw archive."""
        return [self.root / name for name in sorted(self.names())]

    def check_version(self) -> int:
        marker = self.root / "lake.json"
        try:
            found = msgspec.json.decode(marker.read_bytes(), type=Marker).format if marker.exists() else VERSION
        except msgspec.DecodeError as error:
            raise JobtideError(f"{marker} is damaged: {error}") from error
        if found > VERSION:
            raise JobtideError(
                f"{self.root} has format version {found}, and this release reads up to {VERSION}: upgrade jobtide"
            )
        return found

    def exists(self) -> bool:
        return (self.root / "lake.json").exists() or any(self.root.glob("*_events"))

    def is_read_only(self) -> bool:
        folder = self.state if self.state.exists() else self.root
        return folder.exists() and not os.access(folder, os.W_OK)

    def create(self, mode: int | None = None) -> None:
        """`mode` is that of the lake's folder, and so limits who can reach anything inside it.

        Without it, a new lake is closed to other users, and an existing one stays as it is.
        """
        self.check_version()
        self.root.mkdir(0o700, parents=True, exist_ok=True)
        if mode is None:
            if not self.exists() and modes.is_open(self.root):
                self._close()
        elif (present := self.root.stat().st_mode & 0o7777) & 0o777 != mode & 0o777:
            self.root.chmod(mode | present & 0o7000)
        # Both folders hold text that users typed, and their real user names.
        for private in (self.raw, self.state):
            private.mkdir(mode=0o700, exist_ok=True)
        if not (self.root / "lake.json").exists():
            self.mark_version()

    def _close(self) -> None:
        """A folder with other folders in it, such as /data, has other uses, which closing it would break."""
        own = {*TABLES, self.raw.name, self.state.name, "groups", "lost+found"}
        if any(path.is_dir() and path.name not in own for path in self.root.glob("[!.]*")):
            raise UsageError(
                f"{self.root} holds other folders, and all users can read it: name a new folder as the lake"
            )
        modes.close(self.root)

    def mark_version(self, version: int = VERSION) -> None:
        self.replace(self.root / "lake.json", msgspec.json.encode(Marker(version)))
        sync(self.root)

    def replace(self, path: Path, content: bytes, mode: int = 0o666) -> None:
        (draft := self.state / f"{path.name}.{os.getpid()}").touch(mode)
        draft.write_bytes(content)
        sync(draft)
        draft.replace(path)

    def scratch(self, purpose: str) -> Path:
        """Returns an empty folder. The caller has a lock that makes it the only one with this purpose."""
        shutil.rmtree(folder := self.state / "scratch" / purpose, ignore_errors=True)
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def lock(self, role: str) -> IO[bytes]:
        """Takes the role's lock. It is held until the returned file is closed, or the process ends for any reason."""
        self.create()
        file = (self.state / f"{role}.lock").open("ab")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            raise Busy(f"another jobtide is already the {role} of the lake {self.root}") from None
        return file

    @contextmanager
    def locked(
        self, at: Literal["days", "upkeep", "samples", "logs", "entries", "iceberg", "pause", "pauser"]
    ) -> Iterator[None]:
        """Waits for a lock and holds it. Only `commits` takes "days", which guards the files and the manifest.

        A process that needs several takes them in the order "iceberg", "upkeep", "samples", "logs", "days".
        """
        if self.is_read_only():
            with self._shared_lock(at):
                yield
            return
        with (self.state / f"{at}.lock").open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    def is_locked(self, role: str) -> bool:
        try:
            with self._shared_lock(role, fcntl.LOCK_NB) if self.is_read_only() else self.lock(role):
                return False
        except (Busy, BlockingIOError):
            return True

    @contextmanager
    def _shared_lock(self, name: str, flags: int = 0) -> Iterator[None]:
        """Needs no write access, and still keeps out a writer that has the lake on another mount."""
        with ExitStack() as stack:
            with suppress(FileNotFoundError):
                fcntl.flock(stack.enter_context((self.state / f"{name}.lock").open("rb")), fcntl.LOCK_SH | flags)
            yield


def _entries(folder: str) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208 - Path would take most of the time
    except (FileNotFoundError, NotADirectoryError):
        return []


def _is_data(table: str, name: str) -> bool:
    return name.endswith(".zst" if table == "raw" else ".parquet") and name != CHANGING


def name_in_lake(file: Path) -> str:
    """Returns `table/day/name` for a file, which stays the same when the lake is moved."""
    return "/".join(file.parts[-3:])


def is_of_jobs(name: str) -> bool:
    """Returns whether the file belongs to `jobs` or a table beside it, whose files each flush may replace."""
    return "/month=" in name


def lacks_tables(names: Iterable[str]) -> bool:
    """Returns whether these files have events but not their jobs, as in an old lake or a partial copy."""
    tables = {name.partition("/")[0] for name in names}
    return "job_events" in tables and not {"jobs", "job_sources"} <= tables


def commit_of(file: Path) -> int:
    """Returns the commit number at the start of a file's name, or 0 for a merged event file, which has none."""
    return int(file.name[:12]) if file.name[:12].isdecimal() else 0


def sync(path: Path) -> None:
    """Flush a file or a folder to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
