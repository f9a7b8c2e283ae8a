"""Completes drafts with what a cell's other records say: its consumables, its queues' states, and the parts of runs."""

from typing import ClassVar

from msgspec import Struct
from msgspec.structs import astuple

from jobtide.changes.context import Context
from jobtide.changes.tracker import Tracker
from jobtide.model.observations import JobFacts, JobReport, NodeReport, Observation, Rank, SuspensionMark, Usage
from jobtide.schedulers.enricher import keep
from jobtide.schedulers.gridengine import requests, suspension
from jobtide.schedulers.gridengine.attempts import SLACK, SLICE, TASK_DELAY
from jobtide.schedulers.gridengine.drafts import Consumables, HostDraft, JobDraft, QueueState
from jobtide.schedulers.gridengine.requests import Demand

MAX_WAITING = 100_000  # entries of each table that wait for a record which may never come
MAX_MARKS = 500  # for each queue on a host


class Part(Struct, array_like=True):
    """One task of a parallel job, or one day of a run. Its CPU time is in no other record of its source."""

    since: float
    until: float
    host: str
    usage: Usage
    is_slice: bool


class Uncounted(Struct, array_like=True):
    """A report whose GPUs can be counted once the consumables are known. It names no person."""

    job_id: str
    rank: Rank
    as_of: float
    demand: Demand


class Cell(Tracker):
    key: ClassVar = "gridengine"
    follows: ClassVar = (JobDraft, HostDraft, Consumables, QueueState)
    growing: ClassVar = {"parts": dict[str, Part], "uncounted": Uncounted, "queues": list[SuspensionMark]}

    units: dict[str, str | None] = {}
    parts: dict[str, dict[str, Part]] = {}  # by source and job, until the job's own record comes
    uncounted: dict[str, Uncounted] = {}
    queues: dict[str, list[SuspensionMark]] = {}  # by queue and host

    def observe(self, observation: Observation, context: Context) -> None:
        if isinstance(observation, JobDraft):
            self._complete_job(observation, context)
        elif isinstance(observation, HostDraft):
            report = NodeReport(*astuple(observation)[: len(NodeReport.__struct_fields__)])
            report.gpus = self._gpus_of(observation)
            context.pass_on(report, context)
        elif isinstance(observation, Consumables):
            self._learn(observation, context)
        elif isinstance(observation, QueueState):
            self._mark_queue(observation)

    def _complete_job(self, draft: JobDraft, context: Context) -> None:
        report, demand = JobReport(*astuple(draft)[: len(JobReport.__struct_fields__)]), draft.demand
        if draft.rank > Rank.POLL:
            if draft.task:
                self._keep_part(draft, context)
                return
            parts = self.parts.get(f"{context.source}/{draft.job_id}", {}).values()
            is_elsewhere = any(part.is_slice and part.host != demand.master for part in parts)
            self._add_parts(report, draft, context)
            demand.hosts = report.facts.nodes or ()
            report.suspension_marks = self._queue_marks(report, demand, is_elsewhere=is_elsewhere)
        requests.apply(report, demand, self.units)
        if report.facts.gpus is None and self._lacks_unit(demand):
            run = report.facts.started_at or report.facts.ended_at
            waiting = Uncounted(report.job_id, report.rank, report.as_of, demand)
            keep(self.uncounted, f"{report.job_id}/{report.rank}/{run}", waiting, MAX_WAITING)
        context.pass_on(report, context)

    def _queue_marks(self, report: JobReport, demand: Demand, *, is_elsewhere: bool) -> tuple[SuspensionMark, ...]:
        """At midnight, a parallel job's record may name the host of an earlier run. Its last record corrects that."""
        corrects = is_elsewhere and report.state != "RUNNING"
        began = 0 if corrects else report.facts.started_at or report.submitted_at or 0
        marks = self.queues.get(f"{report.facts.partition}@{demand.master}", ())
        own = (mark for mark in marks if began - TASK_DELAY <= mark.at <= report.as_of)  # it was sent before it started
        return (*[suspension.OTHER_QUEUE] * corrects, *own)

    def _keep_part(self, draft: JobDraft, context: Context) -> None:
        key = f"{context.source}/{draft.job_id}"
        parts = self.parts.get(key, {})
        since = draft.facts.started_at or draft.as_of
        is_slice = draft.state == "RUNNING" and not draft.task
        parts[_name_of(draft)] = Part(since, draft.as_of, draft.demand.master or "", draft.usage or Usage(), is_slice)
        keep(self.parts, key, parts, MAX_WAITING)

    def _add_parts(self, report: JobReport, draft: JobDraft, context: Context) -> None:
        key, own = f"{context.source}/{draft.job_id}", _name_of(draft)
        parts = self.parts.get(key, {})
        if not draft.facts.started_at:
            return
        if any(part.is_slice and part.until == draft.facts.started_at for part in parts.values()):
            report.rank, report.may_be_clipped = SLICE, True  # even if its wall-clock time does not show that
        is_cut = report.may_be_clipped and report.rank == SLICE
        since = (draft.submitted_at or 0) if is_cut else draft.facts.started_at
        begun = {name: part for name, part in parts.items() if part.since <= draft.as_of and name != own}
        inside = [part for part in begun.values() if part.until > since - SLACK]
        if inside:
            hosts = (*(draft.facts.nodes or ()), *sorted(part.host for part in inside))
            report.facts.nodes = tuple(dict.fromkeys(hosts))
            report.usage = _total([draft.usage or Usage(), *(part.usage for part in inside)])
        looks_like_task = draft.may_be_task and draft.may_be_clipped and draft.state != "REQUEUED"
        if looks_like_task or draft.state == "RUNNING":
            self._keep_part(draft, context)
        elif len(begun) < len(parts):
            self.parts[key] = {name: part for name, part in parts.items() if name not in begun}
        elif parts:
            del self.parts[key]

    def _gpus_of(self, host: HostDraft) -> int | None:
        name = requests.gpu_name(host.free, host.gpu_resource, self.units)
        if name is None:
            return None
        total = host.free[name]
        for demand in (each for each in host.demands if name in (each.requests or ())):
            held, _ = requests.gpus_held(demand, self.units)
            if held is None or None in held:
                return None
            total += held.get(host.node, 0)
        return max(round(total), 0)

    def _lacks_unit(self, demand: Demand) -> bool:
        names = filter(requests.is_like_gpu, demand.requests or ())
        return not demand.gpu_resource and any(name not in self.units for name in names)

    def _learn(self, consumables: Consumables, context: Context) -> None:
        if consumables.units == self.units:
            return
        self.units = consumables.units
        countable = [(key, each) for key, each in self.uncounted.items() if not self._lacks_unit(each.demand)]
        # Of the reports of one attempt, the first to give a count is kept.
        for key, each in sorted(countable, key=lambda item: (-item[1].as_of, item[0])):
            del self.uncounted[key]
            report = JobReport(each.job_id, each.rank, each.as_of, JobFacts(), provisional=True)
            requests.count_gpus(report, each.demand, self.units)
            context.pass_on(report, context)

    def _mark_queue(self, state: QueueState) -> None:
        key = f"{state.queue}@{state.host}"
        if state.is_suspended or key in self.queues:
            mark = SuspensionMark(state.at, suspension.QUEUE_LOG, "S" if state.is_suspended else "")
            self.queues[key] = suspension.with_mark(self.queues.get(key, []), mark)[-MAX_MARKS:]


def _name_of(draft: JobDraft) -> str:
    cpu_seconds = draft.usage.cpu_seconds if draft.usage else None  # tells apart the tasks that qacct does not name
    return f"{draft.task}/{draft.demand.master}/{draft.facts.started_at}/{draft.as_of}/{cpu_seconds}"


def _total(usages: list[Usage]) -> Usage:
    """CPU times add up, whereas a peak of memory stays that of one task."""
    total = Usage()
    for usage in usages:
        total = total.larger(usage)
    total.cpu_seconds = round(sum(usage.cpu_seconds or 0 for usage in usages), 3) or None
    return total
