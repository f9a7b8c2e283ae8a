"""The list of jobs, and the queue."""

import base64
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import msgspec

from jobtide.analysis.story import find_as_typed
from jobtide.lake.reader import Answer
from jobtide.parsing.limits import MAX_TIME
from jobtide.queries.scope import Row, Sql, list_literal, literal
from jobtide.web import nodes, recency, watching
from jobtide.web.overview import frame, knows_end
from jobtide.web.tables import Table
from jobtide.web.visit import Visit
from jobtide_connectors.errors import UsageError

OUTCOMES = ("completed", "running", "failed", "timeout", "requeued", "cancelled", "unknown")  # for jobs that ran
# The attempts that belong to the period, by the filter `which`. One that goes on counts until it is outdated.
_LAST = """greatest(counted_until, CASE WHEN ongoing THEN least(
    overdue_at(state, started_at, time_limit_seconds, suspended_seconds), counted_until + to_seconds($outdated)
) END)"""
WHICH = {
    "present": f"meets(queued_at, {_LAST}, $since, $until)",
    "queued": "queued_at >= $since AND queued_at < $until",
    "ran": f"ran AND meets(coalesce(started_at, queued_at), {_LAST}, $since, $until)",
    "ended": "ended_at >= $since AND ended_at < $until",
}
_IDS = "job_id, display_id, array_job_id, het_job_id"
# The columns by the names that `sort` takes, each with what it is sorted by.
SORTS = {
    "job": ("display_id", "try_cast(regexp_extract(display_id, '^\\d+') AS BIGINT)"),
    "name": ("name", "lower(name[:100])"),
    "state": ("state", "state"),
    "user": ("user_name", "user_name"),
    "account": ("account", "account"),
    "partition": ("partition", "partition[:100]"),
    "queued": ("queued_at", "epoch_ms(queued_at)"),
    "ended": ("ended_at", "epoch_ms(ended_at)"),
    # These two grow, so all pages sort by what they were when the first page was shown.
    "waited": (
        "waited_seconds",
        "waited_seconds - seconds_since($as_of, queued_at, coalesce(started_at, counted_until))",
    ),
    "ran": ("ran_seconds", "ran_seconds - if(started_at IS NULL, 0, seconds_since($as_of, started_at, counted_until))"),
    "exit": ("exit_code", "exit_code"),
    "gpus": ("gpus", "gpus"),
}
_TEXTS = ("name", "state", "user", "account", "partition")
_SHOWN = ["display_id", "name", "state", "user_name", "account", "partition", "cluster", "queued_at", "ended_at"]
_SHOWN += ["waited_seconds", "ran_seconds", "exit_code", "gpus", "nodes"]
_PLACE = ("place_rank", "place_value", "place_number", "run_key")  # together they order all rows, and none is null


class Position(NamedTuple):
    as_of: int
    rank: int
    value: int | str
    number: int
    run_key: str


@dataclass
class JobList(Table):
    """Its links name the row at which a page ends, so jobs that arrive meanwhile shift nothing."""

    is_descending: bool = True
    as_of: int = 0
    position: Position | None = None  # of the row before this page or, with the filter `before`, of the row after it

    @cached_property
    def rows(self) -> list[Row]:
        is_back, position = "before" in self.visit.filters, self.position
        is_down, place = self.is_descending != is_back, ", ".join(map(literal, position[1:] if position else ()))
        beyond = f"({', '.join(_PLACE)}) {'<' if is_down else '>'} ({place})" if position else "true"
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
        return None if is_first else self.visit.link(page=max(self.page - 1, 1), before=self.encoded(self.rows[0]))

    @property
    def next(self) -> str | None:
        has_next = self.rows and (self._has_more or "before" in self.visit.filters)
        return self.visit.link(page=self.page + 1, after=self.encoded(self.rows[-1])) if has_next else None

    def everything(self) -> Answer:
        query = f"SELECT * EXCLUDE ({', '.join(_PLACE[:-1])}) FROM ({self.source}) {_order(self.is_descending)}"
        return self.visit.session.query(query, ordered=True)

    def encoded(self, row: Row) -> str:
        return base64.urlsafe_b64encode(msgspec.json.encode([self.as_of, *(row[name] for name in _PLACE)])).decode()


def jobs(visit: Visit) -> dict[str, Any]:
    sort = visit.choice("sort", [*SORTS, *(f"-{name}" for name in SORTS)]) or "-queued"
    is_descending, key = sort.startswith("-"), sort.lstrip("-")
    sign, (column, value) = 1 if is_descending else -1, SORTS[key]
    position, latest = _position(visit, str if key in _TEXTS else int), visit.known("jobs_known_until")
    as_of = position.as_of if position else int(latest.timestamp()) if latest else 0
    which = visit.choice("which", list(WHICH)) or ("ran" if "node" in visit.filters else "present")
    outcomes = visit.choices("outcome", ("waiting", *OUTCOMES))
    query = visit.sql(
        "jobs",
        in_period=Sql(visit.scope.fill(WHICH[which], outdated=recency.OUTDATED.total_seconds())),
        text=visit.filters.get("q"),
        named=_named(visit),
        name=visit.filters.get("name"),
        outcome=Sql(f"outcome IN {literal(outcomes)}" if outcomes else "true"),
        nodes=Sql(f"list_has_any(nodes, {list_literal(nodes.names(visit))})" if "node" in visit.filters else "true"),
        sign=sign,
        value=Sql(f"({visit.scope.fill(value, as_of=as_of)})"),
        nothing="" if key in _TEXTS else 0,
    )
    # The first click sorts text from A, and all else from the top. The next one turns the order round.
    links = {
        each: visit.link(sort=f"-{name}" if (not is_descending if name == key else name not in _TEXTS) else name)
        for name, (each, _) in SORTS.items()
    }
    table = JobList(visit, "jobs", query, _SHOWN, is_main=True, sort_links=links)
    table.is_descending, table.as_of, table.position = is_descending, as_of, position
    return {
        "notes": chain(nodes.unknown_node(visit), watching.notes(visit, visit.scope) if visit.scope.since else ()),
        "jobs": table,
        "which": which,
        "sorted_by": {column: "descending" if is_descending else "ascending"},
    }


def queue(visit: Visit) -> dict[str, Any]:
    moment, reason = visit.window.until, visit.filters.get("reason")
    times = {"moment": moment, "late": moment - recency.LATE, "oldest": moment - recency.OUTDATED}
    visit.fetch("CREATE TEMP TABLE waiting AS " + visit.sql("queue", visit.drawn, **times))
    reasons = visit.rows("reasons")
    chosen = f"lower({literal(reason)}) IN (lower(why), lower(reason))" if reason else "true"
    is_unknown = reason and not visit.fetch(f"FROM waiting WHERE {chosen} LIMIT 1")
    stale = ["last_seen_at"] * len(visit.fetch("FROM waiting WHERE last_seen_at IS NOT NULL LIMIT 1"))
    shown = ["display_id", "name", "user_name", "account", "partition", "cluster", "reason", "waited_seconds", "tasks"]
    order = "last_seen_at DESC NULLS FIRST, waited_seconds DESC NULLS LAST, run_key"
    query = f"SELECT * EXCLUDE (why) FROM waiting WHERE {chosen} ORDER BY {order}"
    return {
        "notes": chain(
            watching.notes(visit, visit.drawn),
            recency.job_notes(visit),
            [f"nothing waits for the reason {reason!r}"] if is_unknown else [],
        ),
        "nothing": "Nothing waits." if knows_end(visit) else "The queue at that time is not known.",
        "frame": frame(visit),
        "reasons": Table(visit, "reasons", reasons, ["why", "tasks", "users", "cpus", "gpus", "longest_wait_seconds"]),
        "waiting": Table(visit, "waiting", query, [*shown, "cpus", "gpus", *stale], is_main=True),
    }


def _named(visit: Visit) -> Sql:
    """Returns the condition that a job has the id in `q`, in any of the spellings that `jobtide job` takes."""
    if not (text := visit.filters.get("q")):
        return Sql("false")
    tests = [f"{literal(text)} IN ({_IDS})"]
    if text[0].isdecimal() and not text.isdecimal():  # a plain number or a word has no other spelling
        found = find_as_typed(visit.fetch, text, visit.scope.cluster)
        tests.append(f"run_key IN {literal([row['run_key'] for row in found])}")
    return Sql(f"coalesce({' OR '.join(tests)}, false)")


def _order(is_descending: bool) -> str:
    return "ORDER BY " + ", ".join(name + " DESC" * is_descending for name in _PLACE)


def _position(visit: Visit, kind: type) -> Position | None:
    if not (text := visit.filters.get("before") or visit.filters.get("after")):
        return None
    with suppress(ValueError):
        position = msgspec.json.decode(base64.urlsafe_b64decode(text), type=Position)
        if isinstance(position.value, kind) and 0 <= position.as_of < MAX_TIME:
            return position
    raise UsageError("the link's place in the list is damaged: start again from the first page")
