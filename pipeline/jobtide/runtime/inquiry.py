"""Asks the schedulers of the config's presets what an audit compares the lake with."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from jobtide.billing.audit.checks import SLACK
from jobtide.billing.audit.evidence import Book, Evidence, Listed, Oversubscription
from jobtide.config.settings import Config, Source
from jobtide.core import snapshots
from jobtide.model.observations import Failed, JobReport
from jobtide.model.states import STARTED
from jobtide.queries.scope import Fetch, Scope
from jobtide.runtime.connect import build_polls, template_for
from jobtide.schedulers.accounting import Accounting, Booked
from jobtide.schedulers.registry import SCHEDULERS
from jobtide_connectors import clock
from jobtide_connectors.command import Runner
from jobtide_connectors.errors import JobtideError
from jobtide_connectors.poll import Run, Span
from jobtide_connectors.poller import answers_for

_BY_PRESET = {each.preset.name: each for each in SCHEDULERS if each.preset}
_REACH = """
SELECT
    epoch(jobs_known_until) AS last,
    epoch((SELECT min(ended_at) FROM jobs WHERE $cluster)) AS first,
    epoch((SELECT max(ended_before) FROM job_retention)) AS kept_since
FROM coverage WHERE $cluster AND jobs_known_until IS NOT NULL
"""


class Inquiry:
    """Open the lake first: an answer that is older than the lake would seem to contradict it."""

    def __init__(self, config: Config, fetch: Fetch, scope: Scope) -> None:
        self._config, self._fetch, self._scope = config, fetch, scope
        self.evidence = Evidence(oversubscription=config.oversubscribed)
        self.open_checks = set[tuple[str, str]]()  # the clusters and checks that lack an answer
        self._presets = [each for each in config.source if each.preset and scope.cluster in (None, each.cluster)]

    def ask_limits(self) -> None:
        for source in self._presets:
            if ask := _BY_PRESET[source.preset or ""].oversubscription:
                with self._noting(source, "over_capacity", "its oversubscription is not known"):
                    shared = asyncio.run(ask(self._runner(source)))
                    allowed = (Oversubscription(source.cluster, name, cpus) for name, cpus in shared.items())
                    self.evidence.oversubscription += allowed

    def ask_queues(self) -> None:
        polls = build_polls(self._config.model_copy(update={"source": self._presets}), live=False)
        for source in (part for each in self._presets for part in each.expanded() if part.name.endswith(".queue")):
            with self._noting(source, "still_running", "its running jobs are not compared"):
                now = int(clock.now())
                answer = asyncio.run(polls[source.name].poll(now, Span(now, now)))
                self.evidence.listed += _running(source, answer.data, now)

    def ask_accounting(self, *, before_first_ending: bool) -> None:
        """With `before_first_ending`, the jobs that ended in the period before the lake began count as missing."""
        for source in self._presets:
            accounting = _BY_PRESET[source.preset or ""].accounting
            asked = self.evidence.booked
            if accounting and accounting.needs not in source.skip and source.cluster not in asked:
                with self._noting(source, "accounting", "its hours are not compared with its accounting"):
                    asyncio.run(self._open_book(source, accounting, before_first_ending))

    async def _open_book(self, source: Source, accounting: Accounting, before_first_ending: bool) -> None:
        scope, run, now = self._scope, self._runner(source), clock.now()
        kept_since = await accounting.kept_since(run, now) if accounting.kept_since else 0
        for lake in self._fetch(Scope(cluster=source.cluster).fill(_REACH)):
            first = 0 if scope.since and before_first_ending else lake["first"] or lake["last"]
            since = int(max(first, lake["kept_since"] or 0, kept_since, scope.since.timestamp() if scope.since else 0))
            until = int(min(lake["last"], now, scope.until.timestamp() - 1 if scope.until else now))
            if since > until:
                return
            span, runs = Span(since - SLACK, until + SLACK), set[Booked]()
            async for data in answers_for(accounting.poll(run), span):
                runs.update(accounting.read(data.decode(errors="replace"), span))
            if not accounting.kept_since:
                since = max(since, min((each.ended for each in runs), default=until))
            slowest = max(part.interval for part in source.expanded())
            reach = since, until, int(lake["last"] - 2 * slowest), int(now - SLACK)
            rules = accounting.tolerance, accounting.counts_suspension, accounting.lists_requeues
            self.evidence.books.append(Book(source.cluster, *reach, *rules))
            self.evidence.booked[source.cluster] = list(runs)

    def _runner(self, source: Source) -> Run:
        preset = _BY_PRESET[source.preset or ""].preset
        assert preset
        env = source.env | preset.sources[0].env
        return Runner(env, self._config.folder, source.timeout, preset.refusals)

    @contextmanager
    def _noting(self, source: Source, check: str, consequence: str) -> Iterator[None]:
        try:
            yield
        except (JobtideError, ValueError) as error:
            self.open_checks.add((source.cluster, check))
            note = f"the scheduler of {source.cluster} could not be reached, so {consequence}: {error}"
            self.evidence.unanswered.append(note)


def ask_all(config: Config, fetch: Fetch, scope: Scope) -> Evidence:
    inquiry = Inquiry(config, fetch, scope)
    inquiry.ask_limits()
    inquiry.ask_queues()
    inquiry.ask_accounting(before_first_ending=True)
    return inquiry.evidence


def _running(source: Source, data: bytes, now: int) -> Iterator[Listed]:
    poll = template_for(source).replace(kind="snapshot", captured_at=now, read_at=now, timed=True, data=data)
    for each in snapshots.read(poll, {}).observations:
        if isinstance(each, Failed):
            raise JobtideError(each.reason)
        if isinstance(each, JobReport) and each.state in STARTED and each.facts.started_at and not each.indirect:
            yield Listed(source.cluster, each.job_id, each.facts.started_at, now)
