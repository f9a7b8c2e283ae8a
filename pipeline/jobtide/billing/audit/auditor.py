"""Runs the checks on one commit of a lake."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from jobtide.billing.audit.checks import ADVICE, SLACK, sql_of
from jobtide.billing.audit.evidence import Book, Evidence, Listed, Oversubscription
from jobtide.lake.reader import Reader
from jobtide.lake.statements import Finding
from jobtide.model.events import BACKFILL_AGE
from jobtide.model.observations import Rank
from jobtide.model.states import CONTINUED
from jobtide.queries.scope import Row, Scope, Sql, Value, literal, table
from jobtide.schedulers.accounting import Booked
from jobtide.schedulers.dialect import Dialect
from jobtide.schedulers.folders import BY_NAME
from jobtide.wording import counted, some, stamp_millis

NAMED = 1000  # jobs in one finding
NEVER = 1 << 40  # as a time in Unix seconds
_FINDINGS = """
SELECT
    cluster, problem, count(DISTINCT display_id) AS job_count,
    arg_min(display_id, (-coalesce(gpu, 0), -coalesce(cpu, 0), length(display_id), display_id), $named) AS jobs,
    min(began) AS began, max(ended) AS ended, sum(cpu) / 3600 AS cpu_hours, sum(gpu) / 3600 AS gpu_hours
FROM (
    SELECT
        cluster, problem, display_id, min(began) AS began, max(ended) AS ended,
        sum(cpu_seconds) AS cpu, sum(gpu_seconds) AS gpu
    FROM ($check) WHERE $cluster GROUP BY ALL
)
GROUP BY ALL ORDER BY cluster, gpu_hours DESC, cpu_hours DESC, problem
"""
_TYPES = {"cluster": "VARCHAR", "job_id": "VARCHAR", "account": "VARCHAR"}
_TYPES |= {"counts_suspension": "BOOLEAN", "lists_requeues": "BOOLEAN"}


class Audit(NamedTuple):
    findings: list[Finding]
    attempts: int  # those that ran in the period
    notes: list[str]  # what could not be checked
    is_complete: bool  # every scheduler that the config names has answered


def audit(reader: Reader, scope: Scope, evidence: Evidence) -> Audit:
    values = _constants(scope) | {
        "cpu_turns": _turns(evidence.oversubscription, "cpus"),
        "gpu_turns": _turns(evidence.oversubscription, "gpus"),
        "listed": _table(reader, "listed", Listed._fields, evidence.listed),
        "books": _table(reader, "books", Book._fields, evidence.books),
        "booked": _table(
            reader,
            "booked",
            ("cluster", *Booked._fields),
            [(cluster, *run) for cluster, runs in evidence.booked.items() for run in runs],
        ),
    }
    for name in ("runs", "holdings", "excess", "repeats"):
        reader.fetch(scope.fill(sql_of(name), **values))
    findings = [finding for check in ADVICE for finding in _findings(reader, scope, check, values)]
    clusters = reader.fetch(scope.fill(sql_of("uncompared"), **values))
    notes = [*evidence.unanswered, *_uncompared(clusters)]
    return Audit(findings, sum(row["attempts"] for row in clusters), notes, not evidence.unanswered)


def _uncompared(clusters: list[Row]) -> Iterator[str]:
    opening = "not compared with what the nodes have, as"
    if unsized := [row for row in clusters if not row["has_nodes"]]:
        attempts = counted(sum(row["attempts"] for row in unsized), "attempt")
        yield f"{opening} the lake has no poll of them: {some([row['cluster'] for row in unsized])} ({attempts})"
    for row in (row for row in clusters if row["has_nodes"]):
        reasons = {
            "strays": f"they ran on nodes that no poll lists, such as {row['stray_node']}",
            "unplaced": "they name no node, and may have run on those",
            "suspended": "they were suspended for an unknown time",
        }
        for column, reason in reasons.items():
            if row[column]:
                yield f"{opening} {reason}: {counted(row[column], 'attempt')} of {row['cluster']}"


def jobs_of(finding: Finding, most: int = 6) -> str:
    others = finding.job_count - most
    return ", ".join(finding.jobs[:most]) + (f" and {others} more" if others > 0 else "")


def describe(finding: Finding) -> str:
    hours = f"{finding.cpu_hours or 0:.2f} CPU-hours and {finding.gpu_hours or 0:.2f} GPU-hours"
    return f"{finding.check} in {finding.cluster}: {finding.problem} (jobs {jobs_of(finding)}; {hours} at stake)"


def _findings(reader: Reader, scope: Scope, check: str, values: dict[str, Value]) -> Iterator[Finding]:
    query = Sql(scope.fill(sql_of(check), **values))
    for row in reader.fetch(scope.fill(_FINDINGS, check=query, named=NAMED)):
        began_at, ended_at = stamp_millis(1000 * row.pop("began")), stamp_millis(1000 * row.pop("ended"))
        yield Finding(check=check, began_at=began_at, ended_at=ended_at, what_to_do=ADVICE[check], **row)


def _constants(scope: Scope) -> dict[str, Value]:
    def schedulers(has: Callable[[Dialect], bool]) -> list[str]:
        return ["", *(name for name, dialect in BY_NAME.items() if has(dialect))]

    return {
        "first": int(scope.since.timestamp()) if scope.since else 0,
        "last": int(scope.until.timestamp()) if scope.until else NEVER,
        "never": NEVER,
        "chosen": scope.cluster,
        "slack": SLACK,
        "unconfirmed": BACKFILL_AGE,
        "full": 10**9,
        "any_turns": 1e12,
        "accounting": int(Rank.ACCOUNTING),
        "continued": sorted(CONTINUED),
        "slots_per_partition": schedulers(lambda dialect: dialect.has_slots_per_partition),
        "partial_node_lists": schedulers(lambda dialect: not dialect.names_every_node),
        "shared_gpus": schedulers(lambda dialect: dialect.shares_gpus),
    }


def _turns(allowed: list[Oversubscription], resource: str) -> Sql:
    """Returns SQL for the most holders that any entry allows a CPU or a GPU of an attempt."""
    options = ["1"]
    for each in allowed:
        cluster = f"cluster = {literal(each.cluster)}" if each.cluster else "true"
        partition = f"lower(partition) = {literal(each.partition.lower())}" if each.partition else "true"
        options.append(f"if({cluster} AND {partition}, {literal(getattr(each, resource))}, 1)")
    return Sql(f"greatest({', '.join(options)})")


def _table(reader: Reader, name: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> Sql:
    """A scheduler may answer with a million rows, which are too many for literals."""
    types = {column: _TYPES.get(column, "BIGINT") for column in columns}
    if not rows:
        return table(name, types, [])
    import pyarrow as pa

    reader.database.register(f"given_{name}", pa.table(list(map(list, zip(*rows, strict=True))), names=list(columns)))
    typed = ", ".join(f"{column}::{kind} AS {column}" for column, kind in types.items())
    return Sql(f"(SELECT {typed} FROM given_{name}) {name}")
