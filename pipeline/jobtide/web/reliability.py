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
_OF_A_NODE = ["node", "cluster", "hardware_failures", "node_days", "lost_gpu_hours", "repair_hours", "is_suspect"]
_OF_A_SUSPECT = ["node", "cluster", "gpu_index", "pci_address", "hardware_failures", "suspect_because"]


def reliability(visit: Visit) -> dict[str, Any]:
    clusters, notes = table_of(visit, REPORTS["reliability"], "cluster")
    nodes, _ = table_of(visit, REPORTS["reliability"], "node")
    kinds, _ = table_of(visit, REPORTS["faults"], "kind,cause")
    is_logged = has_logs(visit.fetch, visit.scope)
    suspects = _suspects(nodes)
    if is_logged:  # only a log tells which GPU has failed
        suspects += _suspects(table_of(visit, REPORTS["reliability"], "gpu")[0])
    reasons = [name for name in _OF_A_SUSPECT if name != "suspect_because" or visit.viewer.sees_all]
    return {
        "notes": notes,
        "has_logs": is_logged,
        "clusters": replace(clusters, name="clusters"),
        "suspects": Table(visit, "suspects", [{name: row.get(name) for name in reasons} for row in suspects], reasons),
        "suspect_nodes": Counter(row["cluster"] for row in suspects if "pci_address" not in row),
        "suspect_gpus": Counter(row["cluster"] for row in suspects if "pci_address" in row),
        "nodes": _short(nodes, "nodes", [name for name in _OF_A_NODE if name in nodes.shown]),
        "kinds": _short(kinds, "kinds", [name for name in kinds.shown if name != "lines"]),
        "faults": faults.listing(visit, visit.scope, most=ROWS),
    }


def _suspects(table: Table) -> list[Row]:
    assert isinstance(table.source, list)
    return [row for row in table.source if row["is_suspect"]]


def _short(table: Table, name: str, columns: list[str]) -> Table:
    return replace(table, name=name, shown=columns, most=ROWS, is_main=False, keeps_cluster=False)
