"""Rewriting the queue's table so that each record of an array is one row, whichever way squeue has printed it."""

import re
from collections import defaultdict

from jobtide.schedulers.slurm.ids import waiting_tasks
from jobtide.schedulers.slurm.queue_table import CELL, ROW_END
from jobtide.wording import ranges

Arrays = dict[str, str]  # the display id of each array's waiting tasks, by the array's id
_WAITING = rb"\x1e\n(?:[^\x1f]*+\x1f){3}PENDING\x1f"
_RANGE = re.compile(rb"(%b(\d++)\x1f)\2_\[[^\x1f]*+" % _WAITING)
# Matches consecutive rows of tasks that still share their array's record, and so its id.
_TASKS = re.compile(rb"(%b(\d++)\x1f)\2_\d++(\x1f[^\x1e]*+)(?:%b\2\x1f[^\x1e]*+)++" % (_WAITING, _WAITING))
_TASK = re.compile(rb"%b\d++\x1f\d++_(\d++)" % _WAITING)


def folded(table: bytes, before: Arrays) -> bytes:
    """Merges the pending tasks of each array into one row, in a table from `squeue --array`."""

    def one_row(found: re.Match[bytes]) -> bytes:
        return found[1] + _display_id(found[2].decode(), list(map(int, _TASK.findall(found[0]))), before) + found[3]

    return _TASKS.sub(one_row, table)


def unfolded(table: bytes, rows: list[bytes], arrays: Arrays, before: Arrays) -> bytes:
    """Returns the table with these tasks in their own rows, and removed from their arrays' ranges."""
    taken = defaultdict[str, set[int]](set)
    for array, _, task in (ids_of(row)[1].partition("_") for row in rows):
        taken[array].add(int(task))

    def without_them(found: re.Match[bytes]) -> bytes:
        if (array := found[2].decode()) not in taken:
            return found[0]
        left = [task for span in waiting_tasks(arrays[array]) for task in span if task not in taken[array]]
        return found[1] + _display_id(array, left, before)

    return _RANGE.sub(without_them, table) + b"".join(row + ROW_END for row in rows)


def ids_of(row: bytes) -> list[str]:
    """Returns the raw id and the display id."""
    return [*row.decode(errors="replace").split(CELL, 6)[4:6], "", ""][:2]


def is_within(display_id: str, arrays: Arrays) -> bool:
    array, _, task = display_id.partition("_")
    return task.isdecimal() and array in arrays and any(int(task) in span for span in waiting_tasks(arrays[array]))


def _display_id(array: str, tasks: list[int], before: Arrays) -> bytes:
    """Builds the range's id. squeue omits the limit on running tasks here, so the previous limit is kept."""
    limit = re.search(r"%\d+", before.get(array, ""))
    return f"{array}_[{ranges(tasks)}{limit[0] if limit else ''}]".encode()
