"""Merges jobs apart from their cluster's state, on the guess that it has never heard of them, as in a backfill.

Any number of processes can do that at once. The state then adopts the jobs for which the guess was right, and merges
the reports of the others as usual, so the result is the same either way.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from jobtide.changes import job_times, twins
from jobtide.changes.context import Context
from jobtide.changes.jobs import Jobs
from jobtide.changes.shelf import Stored
from jobtide.model.events import Event
from jobtide.model.observations import JobReport, Observation
from jobtide.model.rows import Row


class MergedApart(Observation):
    """Comes before the reports that it was made from."""

    job_of: dict[str, str]  # for each raw id and display id, the job that has it
    stored: dict[str, Stored]  # by the same ids
    twin_keys: list[tuple[str, str]]  # each job that lacks an id, and where the state would have it under that id
    land: Callable[[set[str]], object] | None = None  # stores the events and rows of the adopted jobs


def merge(reports: list[JobReport], context: Context) -> tuple[MergedApart, list[Event], list[Row]]:
    """Leaves out the jobs whose result would depend on other jobs."""
    job_of, left_out = dict[str, str](), set[str]()
    by_job: defaultdict[str, list[JobReport]] = defaultdict(list)
    for report in reports:
        by_job[report.job_id].append(report)
        for name in (report.job_id, report.facts.display_id or report.job_id):
            if job_of.setdefault(name, report.job_id) != report.job_id:
                left_out |= {job_of[name], report.job_id}
        if report.facts.ended_by not in (None, report.user_id):
            left_out.add(report.job_id)  # only another job can tell the login of that uid
    now = max(context.read_at, context.observed_at)
    keys = [(each.job_id, twins.keys(job_times.checked(each, now))) for each in reports if each.sole_id]
    own_keys = {own for _, (own, _) in keys}
    left_out |= {job_id for job_id, (_, other) in keys if other in own_keys}
    jobs, rows = Jobs(), list[Row]()
    context = replace(context, take_row=rows.append, events=[], notices={})
    for job_id in sorted(by_job.keys() - left_out):
        for report in by_job[job_id]:
            jobs.observe(report, context)
        if context.notices:  # they are told together, in the order of the input
            context.notices.clear()
            left_out.add(job_id)
    job_of = {name: job_id for name, job_id in job_of.items() if job_id not in left_out}
    twin_keys = [(job_id, other) for job_id, (_, other) in keys]
    stored = {name: each for name, each in jobs.store.jobs.items() if name in job_of}
    return MergedApart(job_of, stored, twin_keys), context.events, rows
