"""The GPU timeline."""

from collections import defaultdict
from itertools import chain
from typing import Any

from jobtide.lake.layout import Lake
from jobtide.queries.scope import Row, Sql, literal
from jobtide.web import node_names, nodes, watching
from jobtide.web.lanes import blended, devices, lanes
from jobtide.web.tables import Table
from jobtide.web.visit import Visit

LANES = 96  # the maximum number of lanes on one page
BARS = 4000  # above this many bars, jobs are blended into time slices
SLICES = 120
MAP_SLICES = 72


def gpus(visit: Visit) -> dict[str, Any]:
    scope, window, page = visit.drawn, visit.window, visit.page()
    by_use = visit.choice("shade", ("outcome", "use")) == "use"
    found = _chosen(visit, visit.rows("gpu_nodes", scope, nodes=nodes.chosen(visit)))
    pages = _paged(found)
    shown = pages[page - 1] if page <= len(pages) else []
    names = [node["node"] for node in shown]
    among = Sql(f"node IN {literal(names)}")
    # What the samples say of a GPU depends on who else held one, so here the scope hides others' jobs.
    fetch = visit.snapshot.session().fetch if by_use else visit.fetch
    source = Sql(f"({visit.sql('bars_by_use', scope, nodes=Sql(f'list_value{literal(names)}'))})" if by_use else "bars")
    if dense := sum(node["bars"] for node in shown) > BARS:
        cells = _by_node(fetch(_slices(visit, SLICES, source, among, "device, outcome,")))
        bars = defaultdict(list, {key: blended(rows, window, SLICES) for key, rows in cells.items()})
    else:
        bars = _by_node(fetch(visit.sql("bars", scope, bars=source, nodes=among)))
    outages, unwatched = nodes.outages(visit, scope, among, most=10), watching.unwatched(visit)
    shades = _by_node(visit.fetch(f"{outages.source} LIMIT {BARS}"))
    no_samples = by_use and not Lake(visit.snapshot.config.lake).has_samples()
    return {
        "notes": chain(
            nodes.unknown_node(visit), watching.notes(visit, scope), ["the lake has no GPU samples"] * no_samples
        ),
        "nodes": [
            node
            | {
                "lanes": lanes(node, bars[_key(node)]),
                "outages": shades[_key(node)],
                "gaps": unwatched[node["cluster"]],
            }
            for node in shown
        ],
        "dense": dense,
        "by_use": by_use,
        "pager": Table(visit, "lanes", [{}] * len(pages), [], most=1, is_main=True),
        "node_count": len(found),
        "gpu_count": sum(len(devices(node)) for node in found),
        "map": _map(visit, pages, unwatched) if len(pages) > 1 else None,
        "outages": outages,
        "allocations": Table(
            visit, "allocations", visit.sql("bars", scope, bars=Sql("bars"), nodes=nodes.chosen(visit)), []
        ),
    }


def _chosen(visit: Visit, found: list[Row]) -> list[Row]:
    """With a filter on jobs, only the nodes that have some are shown."""
    scope = visit.scope
    if scope.users or scope.accounts or scope.partitions or scope.visible:
        found = [node for node in found if node["bars"]]
    return sorted(found, key=lambda node: (node["cluster"], node_names.natural_order(node["node"])))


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
    cells = _by_node(visit.fetch(_slices(visit, MAP_SLICES, Sql("bars"), nodes.chosen(visit), "")))
    times = [visit.window.moment((index + 0.5) / MAP_SLICES) for index in range(MAP_SLICES)]
    unknown = {name: [any(a <= at < b for a, b in spans) for at in times] for name, spans in unwatched.items()}
    rows = []
    for number, on_page in enumerate(pages, 1):
        for node in on_page:
            held = {cell["slice"]: cell["held"] for cell in cells[_key(node)]}
            total = len(devices(node)) or max([1, *held.values()])
            shares = [
                None if is_unknown and index not in held else round(100 * min(held.get(index, 0) / total, 1))
                for index, is_unknown in enumerate(unknown[node["cluster"]])
            ]
            rows.append(
                {
                    "node": node["node"],
                    "shares": shares,
                    "link": visit.link(page=number),
                    "shown": number == visit.page(),
                }
            )
    return visit.window.frame() | {"times": times, "rows": rows}


def _slices(visit: Visit, slices: int, bars: Sql, among: Sql, keys: str) -> str:
    width = visit.window.seconds / slices
    return visit.sql("slices", visit.drawn, bars=bars, nodes=among, keys=Sql(keys), slices=slices, width=width)


def _key(row: Row) -> tuple[str, str]:
    return row["cluster"], row["node"]


def _by_node(rows: list[Row]) -> defaultdict[tuple[str, str], list[Row]]:
    found = defaultdict(list)
    for row in rows:
        found[_key(row)].append(row)
    return found
