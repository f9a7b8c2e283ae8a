"""The GPU timeline."""

import re
from collections import defaultdict
from fnmatch import fnmatch
from typing import Any

from jobtide.analysis.caveats import gaps
from jobtide.analysis.scope import Row, Sql, literal
from jobtide.web.lanes import blended, devices, lanes
from jobtide.web.overview import shaded
from jobtide.web.visit import Visit

LANES = 96  # the maximum number of lanes on one page
BARS = 4000  # above this many bars, jobs are blended into time slices
SLICES = 120
MAP_SLICES = 72


def gpus(visit: Visit) -> dict[str, Any]:
    scope, window = visit.drawn, visit.window
    user = Sql(f"user_name = {literal(visit.filters['user'])}" if "user" in visit.filters else "true")
    nodes = _chosen(visit, visit.rows("gpu_nodes", scope, user=user))
    pages = _paged(nodes)
    shown = pages[visit.page - 1] if visit.page <= len(pages) else []
    names = [node["node"] for node in shown]
    among = Sql(f"node IN {literal(names)}")
    dense = sum(node["bars"] for node in shown) > BARS
    if dense:
        cells = _by_node(_slices(visit, SLICES, user, among, "device, outcome,"))
        bars = defaultdict(list, {key: blended(rows, window, SLICES) for key, rows in cells.items()})
    else:
        bars = _by_node(visit.rows("bars", scope, user=user, nodes=names))
    outages = _by_node(visit.rows("outages", scope, nodes=among, most=BARS))
    unwatched = gaps(visit.fetch, scope)
    return {
        "nodes": [
            node
            | {
                "lanes": lanes(node, bars[_key(node)]),
                "outages": outages[_key(node)],
                "gaps": shaded([gap for gap in unwatched if gap["cluster"] == node["cluster"]], window),
            }
            for node in shown
        ],
        "dense": dense,
        "pages": len(pages),
        "node_count": len(nodes),
        "gpu_count": sum(len(devices(node)) for node in nodes),
        "map": _map(visit, pages, user) if len(pages) > 1 else None,
    }


def _chosen(visit: Visit, nodes: list[Row]) -> list[Row]:
    """Filters nodes by name or pattern, or else by substring. Sorts them naturally: gpu9 before gpu10."""
    if "user" in visit.filters:
        nodes = [node for node in nodes if node["bars"]]
    if wanted := visit.filters.get("node"):
        matching = [node for node in nodes if fnmatch(node["node"], wanted)]
        nodes = matching or [node for node in nodes if wanted.lower() in node["node"].lower()]
    return sorted(nodes, key=lambda node: (node["cluster"], re.sub(r"\d+", lambda n: n[0].zfill(12), node["node"])))


def _paged(nodes: list[Row]) -> list[list[Row]]:
    pages: list[list[Row]] = []
    room = 0
    for node in nodes:
        needed = len(devices(node)) or 4
        if needed > room:
            pages.append([])
            room = LANES
        pages[-1].append(node)
        room -= needed
    return pages


def _map(visit: Visit, pages: list[list[Row]], user: Sql) -> dict[str, Any]:
    """Returns a heat map of all nodes, showing the share of each node's GPUs that was in use."""
    cells = _by_node(_slices(visit, MAP_SLICES, user, Sql("true"), ""))
    rows = []
    for number, nodes in enumerate(pages, 1):
        for node in nodes:
            held = {cell["slice"]: cell["held"] for cell in cells[_key(node)]}
            total = len(devices(node)) or max([1, *held.values()])
            shares = [round(100 * min(held.get(index, 0) / total, 1)) for index in range(MAP_SLICES)]
            link = visit.link(page=number)
            rows.append({"node": node["node"], "shares": shares, "link": link, "shown": number == visit.page})
    return {"times": [visit.window.moment((index + 0.5) / MAP_SLICES) for index in range(MAP_SLICES)], "rows": rows}


def _slices(visit: Visit, slices: int, user: Sql, nodes: Sql, keys: str) -> list[Row]:
    width = visit.window.seconds / slices
    return visit.rows("slices", visit.drawn, user=user, nodes=nodes, keys=Sql(keys), slices=slices, width=width)


def _key(row: Row) -> tuple[str, str]:
    return row["cluster"], row["node"]


def _by_node(rows: list[Row]) -> defaultdict[tuple[str, str], list[Row]]:
    found = defaultdict(list)
    for row in rows:
        found[_key(row)].append(row)
    return found
