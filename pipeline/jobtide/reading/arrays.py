"""The waiting tasks of an array, which are one row with an id such as `7_[3,5-9:2%2]`."""

import re

_WHOLE = re.compile(r"\d+_\[[\d,:-]+(?:%\d+)?\]")
_SPAN = re.compile(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?")


def waiting_tasks(display_id: str) -> list[range]:
    """Empty for any other id. Of a list that was printed cut short, as many as it shows."""
    spans = _SPAN.findall(display_id.partition("_[")[2].partition("%")[0])
    return [range(int(first), int(last or first) + 1, int(step or 1)) for first, last, step in spans]


def task_count(display_id: str) -> int | None:
    if "_[" not in display_id:
        return 1
    return sum(map(len, waiting_tasks(display_id))) if _WHOLE.fullmatch(display_id) else None
