"""The reports. Each has one SQL file and a list of the ways in which it can be grouped."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

from jobtide.analysis.capacity import Capacity, stated
from jobtide.analysis.efficiency import of_efficiency
from jobtide.analysis.energy import Factors, of_energy
from jobtide.analysis.reliability.parts import of_faults, of_reliability
from jobtide.billing.budgets import Budget, budget_values
from jobtide.billing.charges import Tariff
from jobtide.lake.gpu_map import Mapped
from jobtide.queries.accounts import Tree
from jobtide.queries.periods import UNITS, Unit, periods
from jobtide.queries.scope import Fetch, Row, Scope, Sql, Value
from jobtide.wording import Money
from jobtide_connectors.errors import UsageError

_AMOUNTS = ("charge", "idle_cost", "wasted_cost", "energy_cost")
_COLUMNS = {"user": "user_name", "type": "gres_type"}


@dataclass(frozen=True)
class Request:
    """Everything that a report's query depends on."""

    fetch: Fetch
    scope: Scope
    columns: list[str]  # to group by
    tree: Tree = field(default_factory=lambda: Tree(()))
    tariff: Tariff = field(default_factory=Tariff)
    budgets: Sequence[Budget] = ()
    gpu_map: Sequence[Mapped] = ()
    energy: Sequence[Factors] = ()
    capacity: Sequence[Capacity] = ()

    @property
    def unit(self) -> Unit | None:
        return next((unit for unit in UNITS if unit in self.columns), None)


@dataclass(frozen=True)
class Report:
    name: str
    groupings: dict[str, str]  # the columns for each value of --by; the first is the default
    about: str = "jobs"
    needs: tuple[str | None, ...] = ()  # what an attempt must have to be counted; None stands for its times alone
    counts_tasks: bool = False
    is_priced: bool = False
    values: Callable[[Request], dict[str, Value]] = lambda request: {  # for the names in its SQL that are its own
        "periods": periods(request.fetch, request.scope, request.unit)
    }

    def columns(self, by: str | None) -> list[str]:
        words = [word.strip().lower() for word in by.split(",")] if by is not None else [next(iter(self.groupings))]
        known = {column: column for column in self.groupings.values() if "," not in column} | self.groupings
        if unknown := [word for word in words if word not in known]:
            raise UsageError(f"--by: {self.name} cannot group by {unknown[0]!r}, only by {', '.join(self.groupings)}")
        return list(dict.fromkeys(column for word in words for column in known[word].split(", ")))

    def sql(self, request: Request) -> str:
        scope, columns = request.scope, request.columns
        return scope.fill(
            (Path(__file__).parent / "reports" / f"{self.name}.sql").read_text(),
            by=Sql(", ".join(columns)),
            first=Sql(" ".join(f"{name}," for name in (*UNITS[::-1], "tree") if name in columns)),
            tree=request.tree.join(request.fetch, scope) if "tree" in columns else Sql(),
            is_for_all=not (scope.accounts or scope.users),
            **self.values(request),
        )


def _by(words: str, **columns: str) -> dict[str, str]:
    return {word: (_COLUMNS | columns).get(word, word) for word in (*words.split(), *UNITS)}


def _each(word: str, columns: str) -> dict[str, str]:
    """For figures that cannot be added up."""
    return {word: columns} | {unit: f"{unit}, {columns}" for unit in UNITS}


def _of_charges(request: Request) -> dict[str, Value]:
    order = [column for column in request.columns if column != "tree"]
    tariff, keys = request.tariff, Sql(", ".join(dict.fromkeys((*order, "cluster", "account"))))
    return {
        "lines": tariff.lines(request.fetch, request.scope, "day" if request.unit == "day" else "month", order),
        "keys": keys,
        "charge": tariff.charge,
    }


def _of_budgets(request: Request) -> dict[str, Value]:
    return budget_values(
        request.fetch, request.scope, request.budgets, request.tariff, request.tree, by_time=bool(request.unit)
    )


def _of_gpu_efficiency(request: Request) -> dict[str, Value]:
    tariff = request.tariff
    return {
        "periods": periods(request.fetch, request.scope, request.unit, tariff.edges),
        "rate_number": tariff.rate_number(request.fetch),
        "gpu_prices": tariff.gpu_prices,
        "idle_cost": Sql(tariff.rounded("sum(round(idle_hours * 3600000)::HUGEINT * price)")),
    }


def _of_utilization(request: Request) -> dict[str, Value]:
    is_by_partition = "partition" in request.columns
    # CPUs have no type, and a node's other partitions were not asked for.
    shown = ["resource = 'gpu'"] * ("gres_type" in request.columns) + ["$partition"] * is_by_partition
    return {
        "periods": periods(request.fetch, request.scope, request.unit),
        "partitions": Sql("if(len(partitions) > 0, partitions, [NULL])" if is_by_partition else "[NULL::VARCHAR]"),
        "stated": stated(request.capacity, request.scope, request.columns),
        "shown": Sql(request.scope.fill(" AND ".join(shown) or "true")),
    }


_NODE = "cluster, node"  # two clusters may each have a gpu01
_GPU = f"{_NODE}, pci_address, gpu_index"
_JOB = "cluster, job_id"
_BOTH = ("cpus", "gpus")
REPORTS = {
    report.name: report
    for report in (
        Report("gpu-hours", _by("user account tree type partition qos node cluster", node=_NODE), needs=("gpus",)),
        Report(
            "gpu-efficiency",
            _by("user account tree job type node partition qos cluster", node=_NODE, job=f"{_JOB}, display_id"),
            needs=("gpus",),
            is_priced=True,
            values=_of_gpu_efficiency,
        ),
        Report("cpu-hours", _by("user account tree partition qos cluster"), needs=("cpus",)),
        Report(
            "efficiency",
            _by("user account tree job name partition qos cluster", job=f"{_JOB}, display_id"),
            needs=("cpus",),
            is_priced=True,
            values=lambda each: of_efficiency(each.fetch, each.scope, each.unit, each.columns, each.tariff),
        ),
        Report(
            "energy",
            _by("account tree user job partition qos cluster", job=f"{_JOB}, display_id"),
            needs=(None,),
            is_priced=True,
            values=lambda each: of_energy(each.fetch, each.scope, each.unit, each.energy, each.tariff),
        ),
        Report(
            "charges",
            _by("account tree user partition qos wckey rate job cluster", job=f"{_JOB}, display_id"),
            needs=(None,),
            is_priced=True,
            values=_of_charges,
        ),
        Report("budgets", _by("account"), needs=(None,), is_priced=True, values=_of_budgets),
        Report("utilization", _by("cluster partition type node", node=_NODE), needs=_BOTH, values=_of_utilization),
        Report("limits", _each("limit", "cluster, qos, account, user_name, partition, limit_name"), "quotas"),
        Report("shares", _each("holder", "cluster, account, user_name, partition"), "quotas"),
        Report("pending", _by("reason partition user account tree qos cluster"), counts_tasks=True),
        Report("waits", _by("partition user account tree qos gpus cluster"), counts_tasks=True),
        Report("failures", _by("user account tree partition qos name state exit_code cluster"), counts_tasks=True),
        Report("nodes", _by("node reason state cluster", node=_NODE), "nodes"),
        Report(
            "faults",
            _by("kind code cause node gpu type cluster", node=_NODE, gpu=_GPU, code="kind, code"),
            "faults",
            values=lambda request: of_faults(request.fetch, request.scope, request.unit),
        ),
        Report(
            "reliability",
            _by("cluster node gpu type kind", node=_NODE, gpu=_GPU),
            "faults",
            values=lambda request: of_reliability(request.fetch, request.scope, request.unit, request.columns),
        ),
        Report("idle-gpus", _by("cluster node", node=_NODE), needs=("gpus",)),
        Report("churn", _by("project run user cluster", run="cluster, project, started_at, run_key"), "managers"),
        Report(
            "profiles",
            _by("run program job user account cluster", run="profile_key, program, job_id", job=_JOB),
            "profiles",
        ),
    )
}
# The figures that a chart shows, and that are compared with the period before.
HEADLINES = {
    name: figures.split()
    for name, figures in {
        "gpu-hours": "gpu_hours active_users",
        "gpu-efficiency": "idle_hours",
        "cpu-hours": "cpu_hours active_users",
        "efficiency": "wasted_cpu_hours",
        "energy": "kwh",
        "charges": "charge",
        "budgets": "used_percent",
        "utilization": "cpu_utilization gpu_utilization",
        "limits": "hours_at_limit",
        "shares": "usage_share",
        "pending": "waiting_hours",
        "waits": "median_wait_seconds",
        "failures": "failure_rate",
        "nodes": "downtime_hours",
        "faults": "faults",
        "reliability": "failures_per_1000_node_days",
        "idle-gpus": "idle_gpu_hours",
        "churn": "workers_left",
        "profiles": "load_balance",
    }.items()
}


def with_money(row: Row) -> Row:
    return row | {name: Money(row[name]) for name in _AMOUNTS if isinstance(row.get(name), Decimal)}


def find_report(name: str) -> Report:
    if report := REPORTS.get(name.lower().replace("_", "-").replace("utilisation", "utilization")):
        return report
    raise UsageError(f"there is no report {name!r}: choose from {', '.join(REPORTS)}")
