"""The `job` and `at` commands."""

import re
from datetime import timedelta
from typing import Annotated

import typer

from jobtide.cli.options import (
    Cluster,
    LakeOption,
    OptionalConfig,
    Output,
    OutputOption,
    Zone,
    basics,
    config_file_of,
    lake_of,
    typed_time,
)
from jobtide.cli.output import print_notes, print_rows
from jobtide.queries.scope import Row, Scope
from jobtide.wording import stamp
from jobtide_connectors.errors import JobtideError, UsageError

FEW_TASKS = 3
_AT_COLUMNS = ["display_id", "state", "user_name", "name", "nodes", "gpus_held", "started_at", "ended_at", "last_state"]


def job(
    job_id: Annotated[str, typer.Argument(metavar="ID", help="A raw id, a display id such as 7_3, or an array's id.")],
    cluster: Cluster = None,
    everything: Annotated[bool, typer.Option("--all", help="Show the steps of every task of a large array.")] = False,
    lake: LakeOption = None,
    config: OptionalConfig = None,
    output: OutputOption = Output.table,
) -> None:
    """Show one job's timeline. It includes all attempts and array tasks."""
    from jobtide.analysis.story import find_attempts, gather, separate_jobs
    from jobtide.analysis.timeline import COLUMNS, summary, timeline
    from jobtide.lake.reader import Reader

    folder = lake_of(lake, config)
    reader = Reader(folder)
    if (folder.has_samples() or folder.files("fault")) and (file := config_file_of(folder, config)):
        reader.use_gpu_map(basics(file).mapped_gpus)
    if not (attempts := find_attempts(reader.fetch, job_id, cluster)):
        raise JobtideError(f"the lake {folder.root} has no job {job_id!r}" + (f" in {cluster}" if cluster else ""))
    shown, jobs = attempts, separate_jobs(attempts)
    if (
        output is Output.table
        and len(jobs) == 1
        and len({each["job_id"] for each in attempts if each["array_job_id"]}) > 1
    ):
        print_rows(["state", "tasks", "ran", "which"], summary(attempts), output)
        print()
        shown = attempts if everything else _examples(attempts)
    steps, columns = timeline(gather(reader.fetch, shown, folder)), COLUMNS
    if output is Output.table:
        varying = [name for name in ("cluster", "display_id", "attempt") if len({each[name] for each in attempts}) > 1]
        columns = ["occurred_at", *varying, "step", "state", "detail"]
        steps = [step | {"detail": step["detail"] + " (inferred)" * step["inferred"]} for step in steps]
    print_rows(columns, steps, output)
    if len(shown) < len(attempts):
        print_notes(["the steps are those of one task in each state: name another task, or add --all"])
    if len(jobs) > 1:
        print_notes([f"{len(jobs)} different jobs have had this id, and all are shown"])


def _examples(attempts: list[Row]) -> list[Row]:
    """Returns the attempts of the first task in each state, or all if they are few."""
    last = {each["job_id"]: each for each in attempts}
    chosen = {each["state"]: job_id for job_id, each in reversed(last.items())}.values()
    return attempts if len(last) <= FEW_TASKS else [each for each in attempts if each["job_id"] in chosen]


def at(
    words: Annotated[list[str], typer.Argument(metavar="TIME", help="Such as 2025-03-01T03:12, 03:12 or 2h ago.")],
    node: Annotated[str | None, typer.Option(metavar="NAME", help="Only the jobs on this node.")] = None,
    gpu: Annotated[
        str | None, typer.Option(metavar="INDEX", help="Only jobs on this GPU: 2, gpu01:2, or its id.")
    ] = None,
    cluster: Cluster = None,
    tz: Zone = None,
    lake: LakeOption = None,
    config: OptionalConfig = None,
    output: OutputOption = Output.table,
) -> None:
    """List the jobs that waited or ran at a moment. Each has the state and the GPUs that it had then."""
    from jobtide.analysis.moment import present
    from jobtide.lake.reader import Reader
    from jobtide.queries import caveats

    moment = typed_time("TIME", time := " ".join(words), tz)
    assert moment
    fetch = (reader := Reader(lake_of(lake, config))).fetch
    host, _, index = (gpu or "").rpartition(":")
    if gpu is not None and not (
        re.fullmatch(r"\d{1,9}|[A-Za-z]+-?[\w-]*\d[\w-]*", index) and (not host or node in (None, host))
    ):
        raise UsageError("--gpu: give an index such as 2 with --node, or both as in gpu01:2")
    jobs, notes = present(fetch, moment, cluster, host or node, str(int(index)) if index.isdecimal() else index or None)
    if output is Output.table:
        columns = ["cluster"] * (len({each["cluster"] for each in jobs}) > 1) + _AT_COLUMNS
    else:
        columns = list(jobs[0]) if jobs else reader.query("FROM jobs_at(now()) LIMIT 0").columns
    instant = Scope(moment, moment + timedelta(microseconds=1), cluster)
    print_notes([f"at {stamp(moment)}"] * (time != stamp(moment)))
    print_rows(columns, jobs, output)
    print_notes(notes)
    print_notes(caveats.gap_notes(fetch, instant, "that moment is in"))
    print_notes(caveats.reach_notes(fetch, Scope(moment, None, cluster), of_jobs=True))
