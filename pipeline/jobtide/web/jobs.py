"""The list of jobs, and the queue."""

import base64
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import msgspec

from jobtide.analysis.scope import Row, Sql, literal
from jobtide.analysis.story import goes_by, spellings
from jobtide.web import nodes, watching
from jobtide.web.overview import frame
from jobtide.web.tables import Table
from jobtide.web.visit import Visit
from jobtide_connectors.errors import UsageError

OUTCOMES = ("completed", "running", "failed", "timeout", "requeued", "cancelled", "unknown")  # for jobs that ran
_IDS = "job_id, display_id, array_job_id, het_job_id"
# The columns by the names that `sort` takes, each with what it is sorted by.
_SORTS = {
    "job": ("display_id", "try_cast(regexp_extract(display_id, '^\\d+') AS BIGINT)"),
    "name": ("name", "lower(name[:100])"),
    "state": ("state", "state"),
    "user": ("user_name", "user_name"),
    "account": ("account", "account"),
    "partition": ("partition", "partition[:100]"),
    "queued": ("queued_at", "epoch_ms(queued_at)"),
    "ended": ("ended_at", "epoch_ms(ended_at)"),
    "waited": ("waited_seconds", "waited_seconds"),
    "ran": ("ran_seconds", "ran_seconds"),
    "exit": ("exit_code", "exit_code"),
    "gpus": ("gpus", "gpus"),
}
_TEXTS = ("name", "state", "user", "account", "partition")
_SHOWN = ["display_id", "name", "state", "user_name", "account", "partition", "cluster", "queued_at", "ended_at"]
_SHOWN += ["waited_seconds", "ran_seconds", "exit_code", "gpus", "nodes"]
_PLACE = ("place_rank", "place_value", "place_number", "run_key")  # together they order all rows, and none is null


@dataclass
class JobList(Table):
    """Its links name the row at which a page ends, so jobs that arrive meanwhile shift nothing."""

    is_descending: bool = True
    is_by_text: bool = False

    @cached_property
    def rows(self) -> list[Row]:
        filters = self.visit.filters
        is_back = "before" in filters
        is_down, position = self.is_descending != is_back, filters.get("before") or filters.get("after")
        beyond = f"({', '.join(_PLACE)}) {'<' if is_down else '>'} {self._decoded(position)}" if position else "true"
        skip = 0 if position else (self.page - 1) * self.most
        # Only the page's rows are read in full.
        order = _order(is_down)
        places = f"SELECT run_key FROM ({self.source}) WHERE {beyond} {order} LIMIT {self.most + 1} OFFSET {skip}"
        keys = literal([row["run_key"] for row in self.visit.fetch(places)])
        rows = self.visit.fetch(f"FROM ({self.source}) WHERE run_key IN {keys} {order}")
        self._has_more, rows = len(rows) > self.most, rows[: self.most]
        return rows[::-1] if is_back else rows

    @property
    def previous(self) -> str | None:
        if not self.rows:
            return self.visit.link() if self.page > 1 else None
        is_first = not self._has_more if "before" in self.visit.filters else self.page == 1
        return None if is_first else self.visit.link(page=max(self.page - 1, 1), before=_encoded(self.rows[0]))

    @property
    def next(self) -> str | None:
        has_next = self.rows and (self._has_more or "before" in self.visit.filters)
        return self.visit.link(page=self.page + 1, after=_encoded(self.rows[-1])) if has_next else None

    def _decoded(self, position: str) -> str:
        shape = tuple[int, str, int, str] if self.is_by_text else tuple[int, int, int, str]
        try:
            place: Any = msgspec.json.decode(base64.urlsafe_b64decode(position), type=shape)
        except ValueError:
            raise UsageError("the link's place in the list is damaged: start again from the first page") from None
        return f"({', '.join(map(literal, place))})"


def jobs(visit: Visit) -> dict[str, Any]:
    sort = visit.choice("sort", [*_SORTS, *(f"-{name}" for name in _SORTS)]) or "-queued"
    is_descending, key = sort.startswith("-"), sort.lstrip("-")
    sign, (column, value) = 1 if is_descending else -1, _SORTS[key]
    query = visit.sql(
        "jobs",
        text=visit.filters.get("q"),
        named=_named(visit),
        name=visit.filters.get("name"),
        outcome=visit.choice("outcome", ("waiting", *OUTCOMES)),
        nodes=Sql(
            f"list_has_any(nodes, [{', '.join(map(literal, nodes.names(visit)))}])"
            if "node" in visit.filters
            else "true"
        ),
        sign=sign,
        value=Sql(value),
        nothing="" if key in _TEXTS else 0,
    )
    # The first click sorts text from A, and all else from the top. The next one turns the order round.
    links = {
        each: visit.link(sort=f"-{name}" if (not is_descending if name == key else name not in _TEXTS) else name)
        for name, (each, _) in _SORTS.items()
    }
    download = f"SELECT * EXCLUDE ({', '.join(_PLACE[:-1])}) FROM ({query}) {_order(is_descending)}"
    table = JobList(
        visit, "jobs", query, _SHOWN, is_main=True, sort_links=links, download=lambda: visit.session.query(download)
    )
    table.is_descending, table.is_by_text = is_descending, key in _TEXTS
    return {
        "notes": nodes.unknown_node(visit),
        "jobs": table,
        "sorted_by": {column: "descending" if is_descending else "ascending"},
    }


def queue(visit: Visit) -> dict[str, Any]:
    moment, reason = visit.window.until, visit.filters.get("reason")
    visit.fetch("CREATE TEMP TABLE waiting AS " + visit.sql("queue", moment=moment))
    reasons = visit.rows("reasons")
    is_unknown = reason and reason.lower() not in {row["why"].lower() for row in reasons}
    chosen = f"lower(why) = lower({literal(reason)})" if reason else "true"
    shown = ["display_id", "name", "user_name", "account", "partition", "cluster", "reason", "waited_seconds", "tasks"]
    query = f"SELECT * EXCLUDE (why) FROM waiting WHERE {chosen} ORDER BY waited_seconds DESC NULLS LAST, run_key"
    return {
        "notes": chain(
            watching.notes(visit, visit.drawn), [f"nothing waits for the reason {reason!r}"] if is_unknown else []
        ),
        "frame": frame(visit),
        "reasons": Table(visit, "reasons", reasons, ["why", "tasks", "users", "cpus", "gpus", "longest_wait_seconds"]),
        "waiting": Table(visit, "waiting", query, [*shown, "cpus", "gpus"], is_main=True),
    }


def _named(visit: Visit) -> Sql:
    """Returns the condition that a job has the id in `q`, in any of the spellings that `jobtide job` takes."""
    if not (text := visit.filters.get("q")):
        return Sql("false")
    text, *fallbacks = spellings(text)
    tests = [f"{literal(text)} IN ({_IDS})"]
    for other in fallbacks:
        rows = visit.fetch(f"SELECT DISTINCT {_IDS} FROM job_spans WHERE {literal(other)} IN ({_IDS})")
        tests.append(f"display_id IN {literal([row['display_id'] for row in rows if goes_by(text, row)])}")
    return Sql(f"coalesce({' OR '.join(tests)}, false)")


def _order(is_descending: bool) -> str:
    return "ORDER BY " + ", ".join(name + " DESC" * is_descending for name in _PLACE)


def _encoded(row: Row) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode([row[name] for name in _PLACE])).decode()
