"""The questions of the commands `report`, `job` and `at`, as functions."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, timedelta
from os import PathLike
from pathlib import Path

from jobtide.analysis import story, timeline
from jobtide.analysis.moment import present
from jobtide.analysis.question import Question
from jobtide.analysis.report import Request, find_report
from jobtide.analysis.result import Result
from jobtide.config.choice import choose
from jobtide.config.given import basics, config_file_of, names, stored_names, typed_period, typed_time, typed_zone
from jobtide.lake import manifest
from jobtide.lake.layout import Lake
from jobtide.lake.reader import Reader
from jobtide.queries import caveats
from jobtide.queries.accounts import Tree
from jobtide.queries.scope import Row, Scope
from jobtide_connectors.errors import JobtideError, UsageError

StrPath = str | PathLike[str]
Names = Sequence[str] | None  # a text may hold several, with commas
Time = str | date  # a date, or a datetime without a zone, is in `tz`
_CONFIGURED = ("utilization", "faults", "reliability")  # like the priced ones. To load a config takes time


def report(
    name: str,
    *,
    by: Names = None,
    since: Time | None = None,
    until: Time | None = None,
    period: str | None = None,
    cluster: str | None = None,
    account: Names = None,
    user: Names = None,
    partition: Names = None,
    compare: bool = False,
    tz: str | None = None,
    lake: StrPath | None = None,
    config: StrPath | None = None,
) -> Result:
    """A report such as "charges" or "efficiency". The options are those of `jobtide report`."""
    source = Source.of(lake, config)
    scope = Scope(*typed_period(period, _text(since), _text(until), tz), cluster, tz=typed_zone(tz))
    question = source.question(name, by, scope, account, user, partition)
    return source.with_warning(question.with_period_before() if compare else question.answer())


def job(
    job_id: str | int, *, cluster: str | None = None, lake: StrPath | None = None, config: StrPath | None = None
) -> Result:
    """A job's story: a row for each step of each attempt. The id may be that of a task or of a whole array."""
    source = Source.of(lake, config)
    return source.with_warning(source.story(source.attempts(str(job_id), cluster)))


def at(
    time: Time,
    *,
    node: str | None = None,
    gpu: str | int | None = None,
    cluster: str | None = None,
    tz: str | None = None,
    lake: StrPath | None = None,
    config: StrPath | None = None,
) -> Result:
    """The attempts that waited or ran at a moment, with the state and the GPUs that they had then."""
    source = Source.of(lake, config)
    return source.with_warning(source.at(str(time), node, _text(gpu), cluster, tz))


def _text(value: object) -> str | None:
    return None if value is None else str(value)


class Source:
    """A lake, and the config that the user has named."""

    def __init__(self, lake: Lake, config: Path | None) -> None:
        self._lake, self._config, self._reader = lake, config, Reader(lake)

    @classmethod
    def of(cls, lake: StrPath | None, config: StrPath | None) -> "Source":
        """Unlike a person, a program would overlook a warning that there is no lake."""
        file, folder = (Path(each).expanduser() if each else None for each in (config, lake))
        if not (found := Lake(folder or choose(file, None).lake)).exists():
            raise FileNotFoundError(f"there is no lake at {found.root}")
        return cls(found, file)

    def with_warning(self, result: Result) -> Result:
        return replace(result, notes=[*filter(None, [manifest.warning(self._lake)]), *result.notes])

    def question(self, name: str, by: Names, scope: Scope, account: Names, user: Names, partition: Names) -> Question:
        chosen, fetch, accounts = find_report(name), self._reader.fetch, names(account)
        columns = chosen.columns(by if isinstance(by, str) else ",".join(by) if by else None)
        users = stored_names(names(user), self._lake.root, self._config)
        request = Request(fetch, replace(scope, users=users, partitions=names(partition)), columns)
        if chosen.is_priced or chosen.name in _CONFIGURED or accounts or "tree" in columns:
            settings = basics(config_file_of(self._lake, self._config)).model_copy(update={"lake": self._lake.root})
            self._reader.use_gpu_map(settings.mapped_gpus)
            tree = Tree.load(fetch, settings.accounts)
            request = settings.request(fetch, replace(request.scope, accounts=tree.below(accounts)), columns, tree)
        return Question(chosen, request, self._reader, self._lake, accounts)

    def attempts(self, job_id: str, cluster: str | None) -> list[Row]:
        if not (found := story.find_as_typed(self._reader.fetch, job_id, cluster)):
            where = f" in {cluster}" if cluster else ""
            raise JobtideError(f"the lake {self._lake.root} has no job {job_id!r}{where}")
        return found

    def story(self, attempts: list[Row]) -> Result:
        lake = self._lake
        if (lake.has_samples() or lake.files("fault")) and (file := config_file_of(lake, self._config)):
            self._reader.use_gpu_map(basics(file).mapped_gpus)
        return timeline.told(self._reader.fetch, attempts, lake)

    def at(self, time: str, node: str | None, gpu: str | None, cluster: str | None, tz: str | None) -> Result:
        moment, fetch = typed_time("TIME", time, tz), self._reader.fetch
        assert moment
        host, _, index = (gpu or "").rpartition(":")
        if gpu is not None and not (
            re.fullmatch(r"\d{1,9}|[A-Za-z]+-?[\w-]*\d[\w-]*", index) and (not host or node in (None, host))
        ):
            raise UsageError("--gpu: give an index such as 2 with --node, or both as in gpu01:2")
        device = str(int(index)) if index.isdecimal() else index or None
        jobs, notes = present(fetch, moment, cluster, host or node, device)
        instant = Scope(moment, moment + timedelta(microseconds=1), cluster)
        notes += caveats.gap_notes(fetch, instant, "that moment is in")
        notes += caveats.reach_notes(fetch, Scope(moment, None, cluster), of_jobs=True)
        return Result(list(jobs[0]) if jobs else self._reader.query("FROM jobs_at(now()) LIMIT 0").columns, jobs, notes)
