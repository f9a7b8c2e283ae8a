"""Stores closed statements. Each month is a folder that appears whole, and whose figures never change."""

import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import msgspec
from xxhash import xxh3_128_hexdigest

from jobtide.lake.layout import Lake, sync
from jobtide_connectors.errors import JobtideError

_LINES, _HEADER = "lines.parquet", "statement.json"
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
    erased: list[str] = []  # pseudonyms whose lines are final, because a rate may have matched on what was erased


def months(lake: Lake) -> list[str]:
    return sorted(folder.name for folder in lake.statements.glob("[0-9]*-[0-9][0-9]"))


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
    present, sound, problems = months(lake), [], {}
    for month in present:
        try:
            sound.append(read(lake, month))
        except JobtideError as error:
            problems[month] = str(error)
    for month in sorted({month for header in sound for month in header.earlier} - set(present)):
        problems[month] = f"the statement {lake.statements / month} is missing: copy it back from a backup"
    return sound, problems


def faults(lake: Lake) -> Iterable[tuple[str, str]]:
    return survey(lake)[1].items()


def add(lake: Lake, header: Header, write_lines: Callable[[Path], object]) -> None:
    def fill(draft: Path) -> None:
        write_lines(draft / _LINES)
        write_header(draft, header)

    _place(lake, header.month, fill)


def write_header(folder: Path, header: Header) -> None:
    """The lines must be in the folder already."""
    header.checksum = xxh3_128_hexdigest((folder / _LINES).read_bytes())
    (folder / _HEADER).write_bytes(msgspec.json.format(msgspec.json.encode(header)))


def copy(lake: Lake, target: Lake, *, overwrite: bool = False) -> list[str]:
    """Copies the sound statements that the target lacks, and returns the problems with the others."""
    _, problems = survey(lake)
    for month in months(lake):
        original, existing = lake.statements / month, target.statements / month
        if month in problems:
            continue
        if overwrite:
            shutil.rmtree(existing, ignore_errors=True)
        if not existing.exists():
            _place(target, month, lambda draft: shutil.copytree(original, draft, dirs_exist_ok=True))  # noqa: B023
        elif any(
            not (existing / name).is_file() or (existing / name).read_bytes() != (original / name).read_bytes()
            for name in (_HEADER, _LINES)
        ):
            problems[month] = f"the statement {existing} differs from {original}, and is left as it is"
    return list(problems.values())


def _place(lake: Lake, month: str, fill: Callable[[Path], object]) -> None:
    shutil.rmtree(draft := lake.state / "statement", ignore_errors=True)
    draft.mkdir()
    fill(draft)
    for path in (*draft.iterdir(), draft):
        sync(path)
    lake.statements.mkdir(exist_ok=True)
    draft.rename(lake.statements / month)
    sync(lake.statements)
    sync(lake.root)
