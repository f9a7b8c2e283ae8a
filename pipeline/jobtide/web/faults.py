"""Faults from nodes' logs, as lists and as marks on a timeline."""

from collections.abc import Sequence

from jobtide.model.samples import short_host
from jobtide.queries.scope import Row, Scope, Sql, literal
from jobtide.web.tables import ROWS, Table
from jobtide.web.visit import Visit
from jobtide.web.window import Window

MARKS = 2000  # above this many, each mark stands for a longer time
FINE_SLICES, COARSE_SLICES = 240, 24
_COLUMNS = ["struck_at", "node", "cluster", "gpu_index", "cause", "description"]


def on_nodes(names: Sequence[str]) -> Sql:
    """A log may spell a node's name otherwise than the scheduler does."""
    return Sql(f"short_host(node) IN {literal([short_host(name) for name in names])}")


def listing(visit: Visit, scope: Scope, condition: str = "true", most: int = ROWS) -> Table:
    return Table(visit, "faults", visit.sql("faults", scope, nodes=Sql(condition)), [*_COLUMNS, "failed_jobs"], most)


def of_attempts(visit: Visit, attempts: list[Row]) -> Table:
    query = visit.sql("job_faults", keys=[attempt["run_key"] for attempt in attempts])
    which = ["display_id"] if len(attempts) > 1 else []
    return Table(visit, "faults", query, [*which, *(name for name in _COLUMNS if name != "cluster"), "link"], most=20)


def marks(visit: Visit, faults: Table, window: Window, *keys: str) -> list[Row]:
    """Returns the faults to draw, the worst last. Those that differ in one of the `keys` are in different lanes."""
    assert isinstance(faults.source, str)
    scope, source, lane = Scope(since=window.since), Sql(faults.source), Sql(", ".join(keys))

    def query(slices: int) -> str:
        return visit.sql("marks", scope, faults=source, keys=lane, width=window.seconds / slices)

    found = visit.fetch(f"{query(FINE_SLICES)} LIMIT {MARKS + 1}")
    return found if len(found) <= MARKS else visit.fetch(query(COARSE_SLICES))
