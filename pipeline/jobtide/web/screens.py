"""The screens, and the filters that each takes.

All paths have the same depth, so that relative links also work under a path prefix.
"""

from typing import NamedTuple

SHARED = ("cluster", "since", "until", "last", "tz")
OF_JOBS = ("user", "account", "partition")


class Screen(NamedTuple):
    section: str  # the path of its tab
    own: tuple[str, ...] = ()  # its filters besides the shared ones
    period: str = "all"  # unless the URL gives one
    tab: str | None = None

    @property
    def is_about_one(self) -> bool:
        """Whether it shows one job or one profile, to which no period applies."""
        return not {"id", "key"}.isdisjoint(self.own)

    @property
    def filters(self) -> tuple[str, ...]:
        return (*SHARED, *self.own)

    def takes(self, name: str) -> bool:
        return name in (*self.filters, "page", "csv") or name.endswith("_page")


SCREENS = {
    "": Screen("", OF_JOBS, "24h", "Overview"),
    "queue": Screen("queue", (*OF_JOBS, "reason"), "24h", "Queue"),
    "jobs": Screen("jobs", (*OF_JOBS, "q", "name", "node", "outcome", "sort", "after", "before"), tab="Jobs"),
    "job": Screen("jobs", ("id", "run")),
    "gpus": Screen("gpus", (*OF_JOBS, "node", "shade"), "24h", "GPUs"),
    "nodes": Screen("nodes", ("node", "partition", "state"), "30d", "Nodes"),
    "node": Screen("nodes", ("name",)),
    "reliability": Screen("reliability", (), "30d", "Reliability"),
    "alerts": Screen("alerts", ("rule",), tab="Alerts"),
    "charges": Screen("charges", (*OF_JOBS, "by"), "30d", "Charges"),
    "budgets": Screen("charges", ("account", "by")),
    "utilization": Screen("utilization", (*OF_JOBS, "by"), "30d", "Utilization"),
    "waste": Screen("waste", (*OF_JOBS, "by"), "30d", "Efficiency"),
    "efficiency": Screen("waste", (*OF_JOBS, "by"), "7d"),
    "energy": Screen("waste", (*OF_JOBS, "by"), "30d"),
    "report": Screen("report", (*OF_JOBS, "name", "by"), "30d", "Reports"),
    "workers": Screen("workers", ("user",), tab="Workers"),
    "profiles": Screen("profiles", OF_JOBS, tab="Profiles"),
    "profile": Screen("profiles", ("key",)),
}
