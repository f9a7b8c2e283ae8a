"""The screen of reliability. Its figures are the rows of the reports `reliability` and `faults`."""

from collections import Counter
from dataclasses import replace
from typing import Any

from jobtide.analysis.report import REPORTS
from jobtide.analysis.report_notes import has_logs
from jobtide.queries.scope import Row
from jobtide.web import faults
from jobtide.web.reports import table_of
from jobtide.web.tables import Table
from jobtide.web.visit import Visit

ROWS = 10  # in each list, so that all the lists are within reach
_OF_A_NODE = ["node", "cluster", "hardware_failures", "node_days", "users_hit", "lost_gpu_hours", "repair_hours"]
_OF_A_SUSPECT = [
    "node",
    "cluster",
    "gpu_index",
    "pci_address",
    "hardware_failures",
    "lost_gpu_hours",
    "suspect_because",
]


def reliability(visit: Visit) -> dict[str, Any]:
    clusters, notes = table_of(visit, REPORTS["reliability"], "cluster")
    nodes, _ = table_of(visit, REPORTS["reliability"], "node")
    kinds, _ = table_of(visit, REPORTS["faults"], "kind,cause")
    is_logged = has_logs(visit.fetch, visit.scope)
    rows, others = _rows(nodes), [row for row in _rows(nodes) if not row["is_suspect"]]
    if is_logged:  # only a log tells which GPU has failed
        rows += _rows(table_of(visit, REPORTS["reliability"], "gpu")[0])
    suspects = [row for row in rows if row["is_suspect"]]
    return {
        "notes": notes,
        "has_logs": is_logged,
        "clusters": replace(clusters, name="clusters"),
        "suspects": _suspects(visit, suspects),
        "suspect_nodes": Counter(row["cluster"] for row in suspects if "pci_address" not in row),
        "suspect_gpus": Counter(row["cluster"] for row in suspects if "pci_address" in row),
        "nodes": _short(replace(nodes, source=others), "nodes", [name for name in _OF_A_NODE if name in nodes.shown]),
        "kinds": _short(kinds, "kinds", [name for name in kinds.shown if name != "lines"]),
        "faults": faults.listing(visit, visit.scope, most=ROWS),
    }


def _rows(table: Table) -> list[Row]:
    assert isinstance(table.source, list)
    return list(table.source)


def _suspects(visit: Visit, rows: list[Row]) -> Table:
    columns = [name for name in _OF_A_SUSPECT if any(row.get(name) is not None for row in rows)] or ["node"]
    return Table(visit, "suspects", [{name: row.get(name) for name in columns} for row in rows], columns)


def _short(table: Table, name: str, columns: list[str]) -> Table:
    return replace(table, name=name, shown=columns, most=ROWS, is_main=False, keeps_cluster=False)
