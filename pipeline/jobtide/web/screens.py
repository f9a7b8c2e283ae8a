"""The screens, the filters that each takes, and the tabs that lead to them.

All paths have the same depth, so that relative links also work under a path prefix.
"""

from collections.abc import Collection
from typing import NamedTuple

SHARED = ("cluster", "since", "until", "last", "tz")
OF_JOBS = ("user", "account", "partition")


class Screen(NamedTuple):
    own: tuple[str, ...] = ()  # its filters besides the shared ones
    period: str = "all"  # unless the URL gives one
    section: str | None = None  # the path of its tab, if it has none of its own

    @property
    def is_about_one(self) -> bool:
        """Whether it shows one job or one profile, to which no period applies."""
        return not {"id", "key"}.isdisjoint(self.own)

    @property
    def filters(self) -> tuple[str, ...]:
        return (*SHARED, *self.own)

    def takes(self, name: str) -> bool:
        return name in (*self.filters, "page", "csv") or name.endswith("_page")


class Tab(NamedTuple):
    path: str
    title: str
    needs: str | None = None  # a column of queries/contents.sql, or what else `Snapshot.contents` has


# `on` is the cluster of one job or node. Unlike the filter `cluster`, it does not pass on to the next screen.
SCREENS = {
    "": Screen(OF_JOBS, "24h"),
    "queue": Screen((*OF_JOBS, "reason"), "24h"),
    "jobs": Screen((*OF_JOBS, "q", "name", "node", "outcome", "which", "sort", "after", "before")),
    "job": Screen(("id", "run", "on"), section="jobs"),
    "gpus": Screen((*OF_JOBS, "node", "shade"), "24h"),
    "nodes": Screen(("node", "partition", "state"), "30d"),
    "node": Screen(("name", "on"), section="nodes"),
    "reliability": Screen((), "30d"),
    "alerts": Screen(("rule",)),
    "charges": Screen((*OF_JOBS, "by"), "30d"),
    "budgets": Screen(("user", "account", "by")),
    "utilization": Screen((*OF_JOBS, "by"), "30d"),
    "waste": Screen((*OF_JOBS, "by"), "30d"),
    "efficiency": Screen((*OF_JOBS, "by"), "7d"),
    "energy": Screen((*OF_JOBS, "by"), "30d"),
    "report": Screen((*OF_JOBS, "name", "by"), "30d"),
    "workers": Screen(("user",)),
    "profiles": Screen(OF_JOBS),
    "profile": Screen(("key",), section="profiles"),
}
GROUPS = {
    "Overview": [Tab("", "Overview")],
    "Jobs": [Tab("jobs", "All jobs", "jobs"), Tab("queue", "Queue", "jobs"), Tab("workers", "Workers", "managers")],
    "Cluster": [
        Tab("gpus", "GPUs", "gpus"),
        Tab("nodes", "Nodes", "nodes"),
        Tab("utilization", "Utilization", "capacity"),
        Tab("reliability", "Reliability", "hardware"),
    ],
    "Costs": [
        Tab("charges", "Charges", "rates"),
        Tab("budgets", "Budgets", "budgets"),
        Tab("energy", "Energy", "energy"),
    ],
    "Efficiency": [
        Tab("waste", "Waste", "usage"),
        Tab("efficiency", "GPU use", "samples"),
        Tab("profiles", "Profiles", "profiles"),
    ],
    "Alerts": [Tab("alerts", "Alerts", "alerts")],
    "Reports": [Tab("report", "Reports")],
}


def groups_for(contents: Collection[str], current: str) -> dict[str, list[Tab]]:
    """Returns the tabs that there is data for, and the current one. A hidden tab's address still works."""
    shown = {
        group: [tab for tab in tabs if tab.needs is None or tab.needs in contents or tab.path == current]
        for group, tabs in GROUPS.items()
    }
    return {group: tabs for group, tabs in shown.items() if tabs}
