"""The reports. Each has one SQL file and a list of the ways in which it can be grouped."""

from dataclasses import dataclass
from pathlib import Path

from jobtide.analysis.scope import Scope, Sql
from jobtide_connectors.errors import UsageError

_COLUMNS = {"user": "user_name", "type": "gres_type"}


@dataclass(frozen=True)
class Report:
    name: str
    groupings: dict[str, str]  # the columns for each value of --by; the first is the default
    about: str = "jobs"
    needs: str | None = None  # the column of `jobs` without which an attempt cannot be counted
    counts_tasks: bool = False

    def sql(self, scope: Scope, by: str | None = None) -> str:
        words = [word.strip().lower() for word in by.split(",")] if by is not None else [next(iter(self.groupings))]
        known = {column: column for column in self.groupings.values() if "," not in column} | self.groupings
        if unknown := [word for word in words if word not in known]:
            raise UsageError(f"--by: {self.name} cannot group by {unknown[0]!r}, only by {', '.join(self.groupings)}")
        columns = dict.fromkeys(column for word in words for column in known[word].split(", "))
        template = (Path(__file__).parent / "reports" / f"{self.name}.sql").read_text()
        return scope.fill(template, by=Sql(", ".join(columns)))


def _by(words: str, **columns: str) -> dict[str, str]:
    return {word: (_COLUMNS | columns).get(word, word) for word in words.split()}


_NODE = "cluster, node"  # two clusters may each have a gpu01
REPORTS = {
    report.name: report
    for report in (
        Report("gpu-hours", _by("user account type partition qos node cluster", node=_NODE), needs="gpus"),
        Report("cpu-hours", _by("user account partition qos cluster"), needs="cpus"),
        Report("waits", _by("partition user account qos gpus cluster"), counts_tasks=True),
        Report("failures", _by("user account partition qos name state exit_code cluster"), counts_tasks=True),
        Report("nodes", _by("node reason state cluster", node=_NODE), "nodes"),
        Report("idle-gpus", _by("cluster node", node=_NODE), needs="gpus"),
        Report("churn", _by("project run user cluster", run="cluster, project, started_at, run_key"), "managers"),
        Report(
            "profiles",
            _by("run program job user account cluster", run="profile_key, program, job_id", job="cluster, job_id"),
            "profiles",
        ),
    )
}


def find_report(name: str) -> Report:
    if report := REPORTS.get(name.lower().replace("_", "-")):
        return report
    raise UsageError(f"there is no report {name!r}: choose from {', '.join(REPORTS)}")
