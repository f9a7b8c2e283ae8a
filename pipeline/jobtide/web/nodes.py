"""The screens of all nodes, and of one."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from fnmatch import fnmatchcase
from itertools import chain
from typing import Any

from jobtide.parsing import host_lists
from jobtide.queries.scope import Row, Scope, Sql, literal
from jobtide.web import faults, recency
from jobtide.web.tables import ROWS, Table
from jobtide.web.visit import NotFound, Visit
from jobtide.web.window import Window
from jobtide.wording import counted, some, stamp

STATES = ("DOWN", "DRAIN", "OFF", "UP")
_OUTAGE_COLUMNS = ["node", "cluster", "state", "reasons", "began_at", "ended_at", "outage_seconds", "jobs_lost"]


def nodes(visit: Visit) -> dict[str, Any]:
    among, state = chosen(visit), visit.choice("state", STATES)
    condition = f"{among} AND state = {literal(state)}" if state else among
    counts = dict.fromkeys(STATES, 0)
    for row in totals(visit, among):
        counts[row["state"]] += row["nodes"]
    return {
        "notes": chain(unknown_node(visit), left_out(visit), recency.gap_at_end(visit)),
        "counts": counts,
        "nodes": replace(listing(visit, "nodes", condition), is_main=True),
        "outages": outages(visit, visit.scope, condition),
    }


def node(visit: Visit) -> dict[str, Any]:
    name = visit.filters.get("name", "")
    scope = visit.scope
    always, as_logged = Scope(cluster=scope.cluster), faults.on_nodes([name])
    # Faults and the reports on them link to a node by its short name.
    names = [row["node"] for row in visit.fetch(always.fill("FROM node_names WHERE $cluster AND $it", it=as_logged))]
    names = [name] if name in names else sorted(set(names))
    among = Sql(f"node IN {literal(names)}")
    has_faults = bool(faults.listing(visit, always, as_logged, most=1).rows)
    if not (names or has_faults):
        raise NotFound(f"{f'The cluster {scope.cluster}' if scope.cluster else 'The lake'} has no node {name}.")
    found, logged = visit.rows("node_history", always, nodes=among), faults.listing(visit, scope, as_logged, 20)
    span = _span(visit, logged)
    lost = ["display_id", "cluster", "name", "user_name", "account", "state", "started_at", "ended_at", "node_reason"]
    return {
        "name": name,
        "scheduled_as": names[0] if len(names) == 1 else name,
        "has_states": bool(found),
        "latest": _states_at(scope.until, found),
        "history": Table(
            visit,
            "history",
            visit.sql("node_history", nodes=among),
            [*_OUTAGE_COLUMNS[2:], "cluster"],
            is_main=True,
        ),
        "lost": Table(visit, "lost", visit.sql("lost_jobs", nodes=among), lost),
        "faults": replace(logged, shown=[each for each in logged.shown if each != "node"]) if has_faults else None,
        "span": span,
        "marks": faults.marks(visit, logged, span, "cluster"),
    }


def _states_at(until: datetime | None, history: list[Row]) -> list[Row]:
    """Returns the node's state in each cluster at that time, or else its last. The history has the newest first."""
    latest = {row["cluster"]: row for row in reversed(history) if not until or row["began_at"] <= until}
    return [row | {"as_of": min(row["counted_until"], until or row["counted_until"])} for row in latest.values()]


def _span(visit: Visit, logged: Table) -> Window:
    """A log may begin before the scheduler's data, and end after it."""
    [known] = visit.fetch(f"SELECT min(struck_at) AS first, max(struck_at) AS last FROM ({logged.source})")
    since, until = visit.window.since, visit.window.until
    return Window(min(since, known["first"] or since), max(until, known["last"] or until), visit.zone)


def chosen(visit: Visit) -> Sql:
    """Returns the condition that the filter `node` puts on that column."""
    return Sql(f"node IN {literal(names(visit))}" if "node" in visit.filters else "true")


def names(visit: Visit) -> list[str]:
    """The filter `node` is a host list such as gpu[01-03], a pattern such as gpu0*, or else a part of a name."""
    wanted, listed = visit.filters["node"].lower(), _listed(visit)
    known = [row["node"] for row in visit.rows("node_names")]
    exact, patterns = set(listed), _patterns(listed)
    found = [
        name for name in known if name.lower() in exact or any(fnmatchcase(name.lower(), each) for each in patterns)
    ]
    return found or [name for name in known if wanted in name.lower()]


def unknown_node(visit: Visit) -> Iterator[str]:
    if "node" not in visit.filters:
        return
    found, listed = {name.lower() for name in names(visit)}, _listed(visit)
    fitting = found | {each for each in _patterns(listed) if any(fnmatchcase(name, each) for name in found)}
    if not found:
        yield f"no node fits {visit.filters['node']!r}"
    elif len(listed) > 1 and (unknown := [repr(each) for each in listed if each not in fitting]):
        yield f"no node fits {some(unknown)}"


def _listed(visit: Visit) -> list[str]:
    wanted = visit.filters["node"].lower()
    with suppress(ValueError):
        return list(host_lists.expand(wanted.replace(", ", ",")))
    return [wanted]


def _patterns(listed: list[str]) -> list[str]:
    return [each for each in listed if re.search(r"[*?\[]", each)][:100]


def listing(visit: Visit, name: str, condition: str, most: int = ROWS) -> Table:
    columns = ["node", "cluster", "state", "reason", "began_at", "cpus", "gpus", "gpu_types", "partitions"]
    return Table(visit, name, _present(visit, condition), columns, most)


def totals(visit: Visit, condition: str = "true") -> list[Row]:
    counts = "cluster, state, count(*) AS nodes, sum(gpus) AS gpus"
    return visit.fetch(f"SELECT {counts} FROM ({_present(visit, condition)}) GROUP BY ALL")


def outages(visit: Visit, scope: Scope, condition: str, most: int = ROWS) -> Table:
    query = visit.sql("node_history", scope, nodes=Sql(f"{condition} AND state <> 'UP' AND NOT inferred"))
    return Table(visit, "outages", query, _OUTAGE_COLUMNS, most)


def _present(visit: Visit, condition: str) -> str:
    """The nodes at `until` or, without one, as they were last reported, even if that is after the last job event."""
    return visit.sql("nodes", moment=visit.scope.until, oldest=_oldest(visit), nodes=Sql(condition))


def _oldest(visit: Visit) -> datetime:
    return visit.window.until - recency.OUTDATED


def left_out(visit: Visit) -> Iterator[str]:
    """Says which nodes are neither listed nor counted, though they may fit the filters."""
    with_nodes = {row["cluster"] for row in visit.fetch("SELECT DISTINCT cluster FROM node_states")}
    for row in visit.chosen:
        if row["cluster"] in with_nodes and row["known_until"] < _oldest(visit):
            yield f"the nodes of {row['cluster']} are left out, as its last data is from {stamp(row['known_until'])}"
    if visit.scope.partitions:
        query = "SELECT cluster, node FROM node_states WHERE $cluster GROUP BY ALL HAVING count(partitions[1]) = 0"
        if unplaced := visit.fetch(visit.scope.fill(query)):
            yield f"the filter on partitions leaves out {counted(len(unplaced), 'node')} with no known partition"
