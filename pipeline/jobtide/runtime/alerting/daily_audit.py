"""The events that the alert role makes by auditing the last day: `audit.failed` and `audit.passed`."""

from collections.abc import Callable
from datetime import UTC, datetime

from jobtide.alerts.state import DAY
from jobtide.billing.audit.checks import ADVICE
from jobtide.changes.context import Context
from jobtide.config.settings import Config
from jobtide.lake.layout import Lake
from jobtide.lake.statements import Finding
from jobtide.model.events import Event
from jobtide.queries.scope import Scope
from jobtide.runtime.inquiry import Inquiry
from jobtide_connectors import clock


class DailyAudit:
    """It does not ask for the queue, because the pipeline's own polls show what still runs."""

    def __init__(self, config: Config, warn: Callable[[str], None], *, drains: bool) -> None:
        self._config, self._warn = config, warn
        self._has_caught_up = drains  # at its start, a pipeline may still be fetching what it has missed

    def __call__(self) -> list[Event]:
        config, now, lake = self._config, clock.now(), Lake(self._config.lake)
        compares, self._has_caught_up = self._has_caught_up, True
        if not lake.names(["jobs"]):
            if config.kafka and not lake.ledger.exists():
                self._warn(f"the lake {lake.root} has no jobs: to audit them, the alert role needs the sink's lake")
            return []
        from jobtide.billing.audit.auditor import audit
        from jobtide.lake.reader import Reader

        reader, scope = Reader(lake, threads="1"), Scope(since=datetime.fromtimestamp(now - DAY, UTC))
        clusters = reader.fetch("SELECT cluster, epoch(max(last_at)) AS last FROM job_sources GROUP BY cluster")
        inquiry, findings = Inquiry(config, reader.fetch, scope), list[Finding]()
        if any(row["last"] > now - DAY for row in clusters):
            inquiry.ask_limits()
            if compares:
                inquiry.ask_accounting(before_first_ending=False)
            findings = audit(reader, scope, inquiry.evidence).findings
        for note in inquiry.evidence.unanswered:
            self._warn(f"in the audit, {note}")
        # A check that lacks the scheduler's answer neither fires nor resolves.
        skipped = inquiry.open_checks | {(each.cluster, "accounting") for each in config.source if not compares}
        return [
            event
            for cluster in (row["cluster"] for row in clusters)
            for check in ADVICE
            if (cluster, check) not in skipped
            for event in _events(cluster, check, findings, now)
        ]


def _events(cluster: str, check: str, findings: list[Finding], now: float) -> list[Event]:
    from jobtide.billing.audit.auditor import jobs_of

    own = [each for each in findings if (each.cluster, each.check) == (cluster, check)]
    context, columns = Context(cluster, "audit", None, now, now), dict[str, object](check=check)
    if own:
        columns |= {"problem": own[0].problem, "jobs": jobs_of(own[0]), "what_to_do": own[0].what_to_do}
        columns["findings"] = len(own)
        columns["cpu_hours"] = round(sum(each.cpu_hours or 0 for each in own), 2)
        columns["gpu_hours"] = round(sum(each.gpu_hours or 0 for each in own), 2)
    kind = "audit.failed" if own else "audit.passed"
    context.emit(kind, (cluster, kind, check, now), f"{cluster}/{check}", now, f"audit of {cluster}: {check}", columns)
    return context.events
