"""Stores closed statements. Each month is a folder that appears whole, and whose figures never change."""

import re
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from xxhash import xxh3_128_hexdigest

from jobtide.lake import commits, forgotten
from jobtide.lake.layout import Lake, sync
from jobtide_connectors.errors import JobtideError

_LINES, _HEADER = "lines.parquet", "statement.json"
_CLOSED = "closed"  # a file in the manifest's folder, so that it is not lost with the statements
PATTERN = f"statements/*/{_LINES}"
LINES = {
    **dict.fromkeys(
        ("statement", "account", "kind", "period", "cluster", "run_key", "job_id", "display_id"), "VARCHAR"
    ),
    "attempt": "BIGINT",
    **dict.fromkeys(("user_name", "partition"), "VARCHAR"),
    **dict.fromkeys(("cpu_hours", "gpu_hours", "billing_hours"), "DOUBLE"),
    "rates": "VARCHAR[]",
    "unpriced": "BOOLEAN",
    "note": "VARCHAR",
    "charge": "DECIMAL(24, 6)",
    "exact_charge": "DECIMAL(38, 0)",
}


class Finding(msgspec.Struct, kw_only=True):
    """Something that an audit found cannot be true. It names no person."""

    check: str
    cluster: str
    jobs: list[str]  # display ids, those with most at stake first; a long list is cut
    job_count: int
    cpu_hours: float | None
    gpu_hours: float | None
    began_at: str
    ended_at: str
    problem: str
    what_to_do: str


class Header(msgspec.Struct, kw_only=True):
    month: str
    tz: str
    closed_at: str | None  # None in a preview
    currency: str | None
    decimals: int
    rates: dict[str, list[dict[str, Any]]]  # as in the config, by month: its own, and those that it has priced again
    accounts: list[tuple[str | None, str, str | None, str | None]]  # cluster, account, parent and description
    warnings: list[str]
    earlier: list[str]  # the months that were closed before it, so that the loss of one is noticed
    checksum: str = ""  # of the lines
    forgotten: int = 0  # how many of the lake's forgotten people it is free of
    erased: list[str] = []  # pseudonyms whose lines are final, as they were erased without a record of their rates
    accepted: list[Finding] = []  # what the audit found, in spite of which the month was closed
    cost_centres: dict[str, str] = {}  # by account, in lower case


def months(lake: Lake) -> list[str]:
    return sorted(folder.name for folder in lake.statements.glob("[0-9]*-[0-9][0-9]"))


def closed_months(lake: Lake) -> set[str]:
    """Returns the months that the lake knows to be closed, whether or not it still has their statements."""
    with suppress(FileNotFoundError, NotADirectoryError):
        return set(re.findall(r"\d{4}-\d\d", (lake.manifest / _CLOSED).read_text(errors="replace")))
    return set()


def note_closed(lake: Lake) -> None:
    """Lists the statements that are there, so that the loss of one is noticed."""
    with commits.locked(lake):
        _list_as_closed(lake, {*closed_months(lake), *months(lake)})


def give_up_lost(lake: Lake) -> None:
    """A lost month can then be closed again, unless a later statement builds on it."""
    with commits.locked(lake):
        _list_as_closed(lake, set(months(lake)))


def lines_of(lake: Lake, month: str) -> Path:
    return lake.statements / month / _LINES


def read(lake: Lake, month: str) -> Header:
    """Returns the header, after checking the lines against it."""
    folder = lake.statements / month
    try:
        header = msgspec.json.decode((folder / _HEADER).read_bytes(), type=Header)
        if xxh3_128_hexdigest((folder / _LINES).read_bytes()) != header.checksum:
            raise ValueError("its lines have changed")
    except (OSError, ValueError) as error:
        raise JobtideError(f"the statement {folder} is damaged ({error}): copy it back from a backup") from None
    return header


def survey(lake: Lake) -> tuple[list[Header], dict[str, str]]:
    """Returns the sound statements, and a message about each month whose statement is damaged or missing."""
    expected = closed_months(lake)  # read first, because a month is listed only once it is there
    present, sound, problems = months(lake), [], {}
    for month in present:
        try:
            sound.append(read(lake, month))
        except JobtideError as error:
            problems[month] = str(error)
    for month in sorted(expected.union(*(header.earlier for header in sound)) - set(present)):
        problems[month] = f"the statement {lake.statements / month} is missing: copy it back from a backup"
    return sound, problems


def faults(lake: Lake) -> Iterable[tuple[str, str]]:
    return survey(lake)[1].items()


def add(lake: Lake, header: Header, write_lines: Callable[[Path], object]) -> bool:
    """Stores nothing and returns False if someone was forgotten meanwhile, since the lines may name them."""
    write_lines((draft := _new_draft(lake)) / _LINES)
    write_header(draft, header)
    _sync_draft(draft)
    with commits.locked(lake):  # `forget` records a person under this lock
        if len(forgotten.read(lake)) > header.forgotten:
            drop_draft(lake)
            return False
        _place(lake, draft, header.month)
    return True


def drop_draft(lake: Lake) -> None:
    shutil.rmtree(lake.state / "statement", ignore_errors=True)


def write_header(folder: Path, header: Header) -> None:
    """The lines must be in the folder already."""
    header.checksum = xxh3_128_hexdigest((folder / _LINES).read_bytes())
    (folder / _HEADER).write_bytes(msgspec.json.format(msgspec.json.encode(header)))


def copy(lake: Lake, target: Lake, *, overwrite: bool = False) -> list[str]:
    """Copies the sound statements that the target lacks, and returns the problems with the others.

    `overwrite` passes an erasure on. Even then, no statement replaces one from another closing of its month.
    """
    sound, problems = survey(lake)
    for header in sound:
        month = header.month
        original, existing = lake.statements / month, target.statements / month
        if not existing.exists():
            shutil.copytree(original, draft := _new_draft(target), dirs_exist_ok=True)
            _sync_draft(draft)
            with commits.locked(target):
                _place(target, draft, month)
        elif _are_equal(original, existing):
            continue
        elif overwrite and _may_replace(header, target):
            with commits.changing(target, "statement") as draft_of:
                for name in (_LINES, _HEADER):
                    shutil.copy2(original / name, draft_of(existing / name))
        else:
            problems[month] = f"the statement {existing} differs from {original}, and is left as it is"
    with commits.locked(target):
        _list_as_closed(target, {*months(target), *problems})
    for month in set(months(target)) - set(months(lake)):
        problems[month] = f"the statement {lake.statements / month} is missing: copy it back from {target.statements}"
    return [problems[month] for month in sorted(problems)]


def _are_equal(one: Path, other: Path) -> bool:
    names = (_HEADER, _LINES)
    return all((other / name).is_file() and (other / name).read_bytes() == (one / name).read_bytes() for name in names)


def _may_replace(header: Header, target: Lake) -> bool:
    try:
        held = read(target, header.month)
    except JobtideError:
        return True
    is_more_erased = held.forgotten < header.forgotten or not held.forgotten
    return held.closed_at == header.closed_at and is_more_erased


def _new_draft(lake: Lake) -> Path:
    drop_draft(lake)
    (draft := lake.state / "statement").mkdir()
    return draft


def _sync_draft(draft: Path) -> None:
    for path in (*draft.iterdir(), draft):
        sync(path)


def _place(lake: Lake, draft: Path, month: str) -> None:
    """After a kill between the two steps, upkeep lists the month."""
    lake.statements.mkdir(exist_ok=True)
    draft.rename(lake.statements / month)
    sync(lake.statements)
    sync(lake.root)
    _list_as_closed(lake, {*closed_months(lake), *months(lake)})


def _list_as_closed(lake: Lake, closed: set[str]) -> None:
    if closed != closed_months(lake):
        lake.manifest.mkdir(exist_ok=True)
        lake.replace(lake.manifest / _CLOSED, "\n".join(sorted(closed)).encode())
        sync(lake.manifest)
