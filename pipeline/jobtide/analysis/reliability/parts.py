"""The parts of the reports `faults` and `reliability` that depend on how they are grouped."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from jobtide.analysis.reliability import suspects
from jobtide.analysis.reliability.suspects import Exposure, FailedJobs, Failure
from jobtide.queries.periods import UNITS, Unit, periods
from jobtide.queries.scope import Fetch, Row, Scope, Sql, Value, grouped, table

_OF_NODES = ("cluster", "node", "gres_type", *UNITS)


def of_faults(fetch: Fetch, scope: Scope, unit: Unit | None) -> dict[str, Value]:
    is_unfiltered = not (scope.accounts or scope.users or scope.partitions or scope.visible)
    return {"periods": periods(fetch, scope, unit), "node_types": _sql("node_types"), "is_unfiltered": is_unfiltered}


def of_reliability(fetch: Fetch, scope: Scope, unit: Unit | None, columns: Sequence[str]) -> dict[str, Value]:
    """A row for a kind or a GPU has the days of all the nodes that the row's other columns select."""
    shared, cut = [name for name in columns if name in _OF_NODES], periods(fetch, scope, unit)
    is_filtered, is_by_gpu = bool(scope.accounts or scope.users or scope.partitions), "pci_address" in columns
    chosen = scope.fill(_sql("chosen_nodes"), is_for_all=not (scope.accounts or scope.users)) if is_filtered else "true"
    joined = (f"coalesce(counted.{name}, days.{name}) AS {name}" if name in shared else name for name in columns)
    parts = {
        "watched": _watched(fetch, scope, cut),
        "periods": cut,
        "is_of_chosen_nodes": chosen,
        "is_shown": "pci_address IS NOT NULL" if is_by_gpu else "true",
        "of_nodes": "".join(f"{name}, " for name in shared),
        "joined_by": ", ".join(joined),
        "join": "FULL JOIN" if len(shared) == len(columns) else "LEFT JOIN",
        "same": " AND ".join(f"counted.{name} IS NOT DISTINCT FROM days.{name}" for name in shared) or "true",
        **dict.fromkeys(("verdict", "suspects", "suspects_first"), ""),
    }
    if "node" in columns:
        keys = ["cluster", "node", *["pci_address"] * is_by_gpu]
        found = table(
            "suspects", dict.fromkeys((*keys, "suspect_because"), "VARCHAR"), _suspects(fetch, scope, is_by_gpu)
        )
        parts["suspects"], parts["suspects_first"] = (
            f"\nLEFT JOIN {found} USING ({', '.join(keys)})",
            "is_suspect DESC,",
        )
        parts["verdict"] = ",\n    suspect_because IS NOT NULL AS is_suspect,\n    suspect_because"
    return {name: Sql(text) for name, text in parts.items()}


def _sql(name: str) -> Sql:
    return Sql(Path(__file__).with_name(f"{name}.sql").read_text().strip())


def _watched(fetch: Fetch, scope: Scope, cut: Sql) -> Sql:
    """Reading every line takes long, so that is done only for the clusters that need it."""
    names = [row["cluster"] for row in fetch(_sql("only_logs"))]
    lines = (
        scope.fill("log_lines WHERE $cluster AND cluster IN $names", names=names) if names else "log_lines WHERE false"
    )
    return Sql(scope.fill(_sql("watched"), periods=cut, node_types=_sql("node_types"), only_logs=Sql(lines)))


def _suspects(fetch: Fetch, scope: Scope, is_by_gpu: bool) -> Iterator[Sequence[Value]]:
    """A node is judged over the whole period and against all its peers, whichever rows the report shows."""
    scope = replace(scope, accounts=(), users=(), partitions=(), visible=None)
    nodes = fetch(scope.fill(_sql("exposures"), watched=_watched(fetch, scope, periods(fetch, scope, None))))
    failures, found = grouped(fetch(scope.fill(_sql("failures"))), "cluster"), dict[tuple[Value, ...], str]()
    tested = sum(max(row["gpus"], 1) for row in nodes) if is_by_gpu else len(nodes)
    peer_groups = grouped((row | {"has_gpus": row["gpus"] > 0} for row in nodes), "cluster", "gres_type", "has_gpus")
    for (cluster, *_), peers in peer_groups.items():
        units, own = (_gpus if is_by_gpu else _nodes)(peers, failures[cluster])
        for unit, reason in suspects.failing(units, own, tested):
            found[cluster, *(unit if isinstance(unit, tuple) else [str(unit)])] = reason
    for row in () if is_by_gpu else fetch(scope.fill(_sql("failed_jobs"))):
        if because := suspects.failing_jobs(
            [FailedJobs(int(days), mean) for days, mean in row["by_user"]], tested or 1
        ):
            found.setdefault((row["cluster"], row["node"]), because)
    return ((*key, reason) for key, reason in found.items())


def _nodes(peers: list[Row], failures: list[Row]) -> tuple[dict[Hashable, Exposure], list[Failure]]:
    units: dict[Hashable, Exposure] = {row["node"]: _exposure(row) for row in peers}
    own = (row for row in failures if not units.keys().isdisjoint(row["nodes"]))
    return units, [Failure(frozenset(row["nodes"]), row["user_name"]) for row in own]


def _gpus(peers: list[Row], failures: list[Row]) -> tuple[dict[Hashable, Exposure], list[Failure]]:
    """The GPUs that have never failed have no known address, so they are numbered."""
    names, addresses = {row["node"] for row in peers}, defaultdict[str, set[str]](set)
    own = [(row["nodes"][0], row["pci_address"]) for row in failures if row["pci_address"] and row["nodes"][0] in names]
    for node, address in own:
        addresses[node].add(address)
    units: dict[Hashable, Exposure] = {
        (row["node"], name): _exposure(row)
        for row in peers
        for name in (*addresses[row["node"]], *range(max(row["gpus"], 1) - len(addresses[row["node"]])))
    }
    return units, [Failure(frozenset([gpu]), None) for gpu in own]


def _exposure(row: Row) -> Exposure:
    return Exposure(row["node_days"], row["busy_days"], row["joint_days"])
