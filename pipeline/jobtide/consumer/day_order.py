"""The order in which a consumer reads a lake's days.

An event is stored under the day on which its input was captured. If older input is read after newer input, an entity's
later revision is stored under an earlier day. It must then be postponed until the day of the revisions before it.
"""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from jobtide.lake.sql import path_literal
from jobtide.model.schemas import FAMILIES
from jobtide_connectors.errors import JobtideError

_POSTPONED = """
SELECT event_id, day, max(day) OVER (PARTITION BY entity ORDER BY revision, occurred_at, day) AS due
FROM ({events})
QUALIFY due > day
"""


@dataclass
class DayBatch:
    """The events that are read together: those of one day, and those postponed to it from earlier days."""

    day: str
    files: list[Path]
    postponed: dict[str, str]  # the day on which each event is due, by its id

    def takes(self, day: str, event_id: str) -> bool:
        return self.postponed.get(event_id, day) == self.day


def batches_of(files: list[Path]) -> list[DayBatch]:
    """Raises FileNotFoundError if a day's files are merged in the meantime."""
    by_day = defaultdict[str, list[Path]](list)
    for path in files:
        by_day[path.parent.name].append(path)
    postponed, origins = dict[str, str](), {day: {day} for day in by_day}
    for event_id, day, due in _postponed(files) if len(by_day) > 1 else ():
        postponed[event_id] = due
        origins[due].add(day)
    return [
        DayBatch(day, [path for origin in sorted(origins[day]) for path in by_day[origin]], postponed)
        for day in sorted(by_day)
    ]


def _postponed(files: list[Path]) -> list[tuple[str, str, str]]:
    import duckdb  # imported late, because a consumer that keeps up never needs it

    from jobtide.lake.reader import new_database

    by_family = defaultdict[str, list[Path]](list)
    for path in files:
        by_family[path.parts[-3].removesuffix("_events")].append(path)
    events = " UNION ALL ".join(
        f"(FROM read_parquet([{', '.join(map(path_literal, paths))}], hive_partitioning = false)"
        " SELECT event_id, entity, occurred_at,"
        f" {'revision' if 'revision' in FAMILIES[family].columns else 0} AS revision, parse_path(filename)[-2] AS day)"
        for family, paths in by_family.items()
    )
    try:
        with (
            TemporaryDirectory() as spill,
            new_database(memory_limit="500MB", threads="2", temp_directory=spill) as database,
        ):
            return database.execute(_POSTPONED.format(events=events)).fetchall()
    except duckdb.Error as error:
        for path in files:
            path.stat()
        raise JobtideError(f"cannot read the lake's events: {error}") from error
