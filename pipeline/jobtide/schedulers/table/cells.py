"""Reads the cells of a table. Each function takes a cell that is not empty, and raises ValueError if it cannot."""

import re
from functools import lru_cache

from jobtide.changes.job_times import EARLIEST
from jobtide.parsing import host_lists
from jobtide.parsing.clock import Clock, checked_time
from jobtide.parsing.limits import MAX_TIME, bounded

NOTHING = {"", "NULL", "\\N"}
_NO_NUMBER = {"null", "nan", "nat", "none", "na", "n/a", "#n/a", "<na>", "unknown", "-"}
_NUMBER = re.compile(r"[-+]?[\d.,' ]+(?:e[-+]?\d+)?", re.IGNORECASE)
_CLOCK = re.compile(r"(?:(\d+)(?:-| days?,? ))?(\d+):(\d\d):(\d\d(?:\.\d*)?)")
_NO_SECONDS = re.compile(r"(?<=[ T])\d\d?:\d\d(?![:\d])")
_FRACTION = re.compile(r"(?<=:\d\d)[.,]\d+")
_GUARDED = re.compile(r"'[=+@\t\r-]")


def text(cell: str) -> str:
    """An export puts an apostrophe before what a spreadsheet would take for a formula."""
    return cell[1:] if cell[0] == "'" and _GUARDED.match(cell) else cell


def name(cell: str) -> str:
    """Two names that differ only in an accent would be billed as one."""
    if "\ufffd" in cell:
        raise ValueError("it is not UTF-8: save the file as CSV UTF-8")
    return text(cell)


def job_id(cell: str) -> str:
    """A spreadsheet may have saved it as a real number."""
    if cell.isdecimal():
        return cell
    if re.fullmatch(r"\d[.,]\d{1,8}e\+\d+", cell, re.IGNORECASE):
        raise ValueError("a spreadsheet has rounded it: format that column as text")
    if re.fullmatch(r"\de\+0\d", cell):  # as R writes 100000
        return str(int(float(cell)))
    return re.sub(r"^(\d+)[.,]0+$", r"\1", text(cell))


def real(cell: str, decimal_mark: str) -> float | None:
    """Thousands may be grouped."""
    if cell.lower() in _NO_NUMBER:
        return None
    if not _NUMBER.fullmatch(cell):
        raise ValueError("expected a number")
    grouping = "[ ',]" if decimal_mark == "." else "[ '.]"
    if re.fullmatch(rf"-?[1-9]\d{{0,2}}(?:{grouping}\d{{3}})+(?:[{decimal_mark}]\d*)?", cell):
        cell = re.sub(grouping, "", cell)
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        raise ValueError("expected a number") from None


def amount(cell: str, decimal_mark: str) -> float | None:
    """Traces write -1 for what is unknown."""
    number = int(cell) if cell.isdecimal() else real(cell, decimal_mark)
    return None if number is None or number < 0 else bounded(number) + number % 1


def seconds(cell: str, decimal_mark: str) -> float | None:
    if ":" in cell and (found := _CLOCK.fullmatch(cell)):
        days, hours, minutes, rest = map(float, found.groups("0"))
        return ((days * 24 + hours) * 60 + minutes) * 60 + rest
    return amount(cell, decimal_mark)


def time(cell: str, decimal_mark: str, clock: Clock) -> tuple[int, ...]:
    """Returns the times that the cell may mean: none, one, or two in the hour that repeats."""
    if len(cell) == 10 and cell.isdecimal():
        return (int(cell),)
    if cell[13:14] == cell[16:17] == ":" and cell[19:20] not in (".", ","):
        return clock.readings(cell)
    if ":" not in cell and not re.fullmatch(r"\d{4}-\d\d-\d\d", cell):
        number = amount(cell, decimal_mark) or 0
        while number >= MAX_TIME:  # milliseconds or less
            number /= 1000
        if 0 < number < EARLIEST:
            raise ValueError("expected a date with its time, or Unix seconds, and not an offset or a count of days")
        return (checked_time(number + 0.5),) if number else ()
    fraction = _FRACTION.search(cell)
    if fraction:
        cell = cell.replace(fraction[0], "", 1)
    elif ":" not in cell:
        cell += " 00:00:00"
    elif not re.search(r"\d:\d\d:\d", cell):
        cell = _NO_SECONDS.sub(r"\g<0>:00", cell, 1)
    is_rounded_up = fraction is not None and fraction[0][1] >= "5"
    return tuple(each + is_rounded_up for each in clock.readings(cell))


@lru_cache(maxsize=4096)
def nodes(cell: str) -> tuple[str, ...] | None:
    """Reads `a,b`, `[a, b]`, `["a", "b"]` or `n[01-04]`. A lone number counts nodes, and names none."""
    if cell.lower() in _NO_NUMBER or (re.fullmatch(r"[\d.]+", cell) and cell.count(".") < 2):
        return None
    inner = cell[1:-1] if cell[0] + cell[-1] in ("[]", "{}") else cell
    return host_lists.expand(",".join(re.findall(r"[^\s'\",;]+", text(inner)))) if inner.strip() else ()
