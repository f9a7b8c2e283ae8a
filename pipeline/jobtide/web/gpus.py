"""The GPU timeline."""

import re
from collections import defaultdict
from dataclasses import replace
from typing import Any

from jobtide.model.samples import short_host
from jobtide.queries.scope import Row, Sql, grouped, list_literal, literal
from jobtide.web import faults, nodes, watching
from jobtide.web.lanes import blended, devices, lanes, place_marks
from jobtide.web.tables import Table
from jobtide.web.visit import Visit

LANES = 96  # the maximum number of lanes on one page
BARS = 4000  # above this many bars, jobs are blended into time slices
SLICES = 120
MAP_SLICES = 72
_NODE = ("cluster", "node")


def gpus(visit: Visit) -> dict[str, Any]:
    scope, window, page = visit.drawn, visit.window, visit.page()
    by_use = visit.choice("shade", ("outcome", "use")) == "use"
    with_gpus = visit.rows("gpu_nodes", scope, nodes=nodes.chosen(visit))
    found = _chosen(visit, with_gpus)
    pages = _paged(found)
    shown = pages[page - 1] if page <= len(pages) else []
    names = [node["node"] for node in shown]
    among = Sql(f"node IN {literal(names)}")
    # What the samples say of a GPU depends on who else held one, so here the scope hides others' jobs.
    fetch = visit.snapshot.session().fetch if by_use else visit.fetch
    source = Sql(f"({visit.sql('bars_by_use', scope, nodes=list_literal(names))})" if by_use else "bars")
    if dense := sum(node["bars"] for node in shown) > BARS:
        cells = grouped(fetch(_slices(visit, SLICES, source, among, "device, outcome,")), *_NODE)
        bars = defaultdict(list, {key: blended(rows, window, SLICES) for key, rows in cells.items()})
    else:
        bars = grouped(fetch(visit.sql("bars", scope, bars=source, nodes=among)), *_NODE)
    # The lists below the lanes cover all pages, and the nodes without a chosen job, which an outage may be why.
    of_nodes, unwatched = replace(scope, partitions=()), watching.unwatched(visit)
    outages = nodes.outages(visit, of_nodes, _with_clusters(with_gpus), most=10)
    logged = faults.listing(visit, scope, _with_clusters(with_gpus), most=10)
    shades = grouped(visit.fetch(f"{nodes.outages(visit, of_nodes, among).source} LIMIT {BARS}"), *_NODE)
    marked = faults.listing(visit, scope, _with_clusters(shown))
    marks = grouped(faults.marks(visit, marked, window, *_NODE, "gpu_index"), "cluster", "host")
    for node in shown:
        key = node["cluster"], node["node"]
        node |= {"lanes": lanes(node, bars[key]), "outages": shades[key], "gaps": unwatched[node["cluster"]]}
        node["marks"] = place_marks(node["lanes"], marks[node["cluster"], short_host(node["node"])])
    notes = [*nodes.unknown_node(visit), *watching.notes(visit, scope)]
    if by_use and not visit.snapshot.lake.has_samples():
        notes.append("the lake has no GPU samples")
    allocations = visit.sql("bars", scope, bars=Sql("bars"), nodes=nodes.chosen(visit))
    return {
        "notes": notes,
        "nodes": shown,
        "dense": dense,
        "by_use": by_use,
        "pager": Table(visit, "lanes", [{}] * len(pages), [], most=1, is_main=True),
        "node_count": len(found),
        "gpu_count": sum(len(devices(node)) for node in found),
        "map": _map(visit, pages, unwatched) if len(pages) > 1 else None,
        "outages": outages,
        "faults": logged,
        "allocations": Table(visit, "allocations", allocations, []),
    }


def _with_clusters(shown: list[Row]) -> str:
    """Two clusters may each have a gpu01."""
    parts = (
        f"cluster = {literal(cluster)} AND {faults.on_nodes([node['node'] for node in own])}"
        for cluster, own in grouped(shown, "cluster").items()
    )
    return f"({' OR '.join(parts) or 'false'})"


def _chosen(visit: Visit, found: list[Row]) -> list[Row]:
    """With a filter on jobs, only the nodes that have some are shown."""
    scope = visit.scope
    if scope.users or scope.accounts or scope.partitions or scope.visible:
        found = [node for node in found if node["bars"]]
    return sorted(found, key=lambda node: (node["cluster"], _natural_order(node["node"])))


def _natural_order(name: str) -> str:
    """Puts gpu9 before gpu10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(12), name)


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


def _map(visit: Visit, pages: list[list[Row]], unwatched: dict[str, list[watching.Span]]) -> dict[str, Any]:
    """Returns a heat map of all nodes, showing the share of each node's GPUs that was in use."""
    cells = grouped(visit.fetch(_slices(visit, MAP_SLICES, Sql("bars"), nodes.chosen(visit), "")), *_NODE)
    times = [visit.window.moment((index + 0.5) / MAP_SLICES) for index in range(MAP_SLICES)]
    unknown = {name: [any(a <= at < b for a, b in spans) for at in times] for name, spans in unwatched.items()}
    rows = []
    for number, on_page in enumerate(pages, 1):
        link = visit.link(page=number)
        for node in on_page:
            held = {cell["slice"]: cell["held"] for cell in cells[node["cluster"], node["node"]]}
            total = len(devices(node)) or max([1, *held.values()])
            shares = [
                None if is_unknown and index not in held else round(100 * min(held.get(index, 0) / total, 1))
                for index, is_unknown in enumerate(unknown[node["cluster"]])
            ]
            rows.append({"node": node["node"], "shares": shares, "link": link, "shown": number == visit.page()})
    return visit.window.frame() | {"times": times, "rows": rows}


def _slices(visit: Visit, slices: int, bars: Sql, among: Sql, keys: str) -> str:
    width = visit.window.seconds / slices
    return visit.sql("slices", visit.drawn, bars=bars, nodes=among, keys=Sql(keys), slices=slices, width=width)
