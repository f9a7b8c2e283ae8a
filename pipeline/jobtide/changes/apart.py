"""Merges jobs apart from their cluster's state, on the guess that it has never heard of them, as in a backfill.

Any number of processes can do that at once. The state then adopts the jobs for which the guess was right, and merges
the reports of the others as usual, so the result is the same either way.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from jobtide.changes import job_times, twins
from jobtide.changes.context import Context, Notices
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
    cancellers: list[tuple[str, str]]  # each job that was ended by someone whose login the state may know, and by whom
    notices: dict[str, list[Notices]]  # for each job that has any, those of each of its reports
    land: Callable[[set[str]], object] | None = None  # stores the events and rows of the adopted jobs

    def offer(self, jobs: Jobs, context: Context) -> None:
        assert self.land
        adopted = jobs.adopt(self.job_of, self.stored, self.twin_keys, self.cancellers, context)
        context.adopted = {job_id: self.notices.get(job_id, []) for job_id in adopted}
        self.land(adopted)


def merge(reports: list[JobReport], context: Context) -> tuple[MergedApart, list[Event], list[Row]]:
    """Leaves out the jobs whose result would depend on other jobs."""
    job_of, left_out, cancellers = dict[str, str](), set[str](), list[tuple[str, str]]()
    by_job: defaultdict[str, list[JobReport]] = defaultdict(list)
    for report in reports:
        by_job[report.job_id].append(report)
        for name in (report.job_id, report.facts.display_id or report.job_id):
            if job_of.setdefault(name, report.job_id) != report.job_id:
                left_out |= {job_of[name], report.job_id}
        if report.facts.ended_by is not None and report.facts.ended_by != report.user_id:
            cancellers.append((report.job_id, report.facts.ended_by))
    jobs, rows, notices = Jobs(), list[Row](), dict[str, list[Notices]]()
    uids = {*jobs.logins, *(report.user_id for report in reports)}
    left_out |= {job_id for job_id, canceller in cancellers if canceller in uids}  # another job tells the login
    now = max(context.read_at, context.observed_at)
    keys = [(each.job_id, twins.keys(job_times.checked(each, now))) for each in reports if each.sole_id]
    own_keys = {own for _, (own, _) in keys}
    left_out |= {job_id for job_id, (_, other) in keys if other in own_keys}
    context = replace(context, take_row=rows.append, events=[])
    for job_id in sorted(by_job.keys() - left_out):
        by_report = list[Notices]()
        for report in by_job[job_id]:
            context.notices = {}
            jobs.observe(report, context)
            by_report.append(context.notices)
        if any(by_report):
            notices[job_id] = by_report
    job_of = {name: job_id for name, job_id in job_of.items() if job_id not in left_out}
    twin_keys = [(job_id, other) for job_id, (_, other) in keys]
    stored = {name: each for name, each in jobs.store.jobs.items() if name in job_of}
    return MergedApart(job_of, stored, twin_keys, cancellers, notices), context.events, rows
