"""The `job`, `at` and `report` commands."""

from datetime import timedelta
from typing import Annotated

import typer

from jobtide.analysis.report import REPORTS, find_report
from jobtide.analysis.scope import Scope
from jobtide.cli.options import (
    Cluster,
    LakeOption,
    OptionalConfig,
    Output,
    OutputOption,
    Since,
    Until,
    Zone,
    lake_of,
    typed_time,
)
from jobtide.cli.output import aligned, print_notes, print_rows
from jobtide.wording import stamp
from jobtide_connectors.errors import JobtideError, UsageError

_AT_COLUMNS = ["display_id", "state", "user_name", "name", "nodes", "gpus_held", "started_at", "ended_at", "last_state"]
_GROUPINGS = "; ".join(f"{name}: {', '.join(report.groupings)}" for name, report in REPORTS.items())


def job(
    job_id: Annotated[str, typer.Argument(metavar="ID", help="A raw id, a display id such as 7_3, or an array's id.")],
    cluster: Cluster = None,
    lake: LakeOption = None,
    config: OptionalConfig = None,
    output: OutputOption = Output.table,
) -> None:
    """Show one job's timeline. It includes all attempts and array tasks."""
    from jobtide.analysis.story import find_attempts, gather
    from jobtide.analysis.timeline import COLUMNS, timeline
    from jobtide.lake.reader import Reader

    fetch = Reader(folder := lake_of(lake, config)).fetch
    if not (attempts := find_attempts(fetch, job_id, cluster)):
        raise JobtideError(f"the lake {folder.root} has no job {job_id!r}" + (f" in {cluster}" if cluster else ""))
    steps, columns = timeline(gather(fetch, attempts)), COLUMNS
    if output is Output.table:
        varying = [name for name in ("cluster", "display_id", "attempt") if len({each[name] for each in attempts}) > 1]
        columns = ["occurred_at", *varying, "step", "state", "detail"]
        steps = [step | {"detail": step["detail"] + " (inferred)" * step["inferred"]} for step in steps]
    print_rows(columns, steps, output)


def at(
    words: Annotated[list[str], typer.Argument(metavar="TIME", help="Such as 2025-03-01T03:12, 03:12 or 2h ago.")],
    node: Annotated[str | None, typer.Option(metavar="NAME", help="Only the jobs on this node.")] = None,
    gpu: Annotated[str | None, typer.Option(metavar="INDEX", help="Only jobs on this GPU: 2, or gpu01:2.")] = None,
    cluster: Cluster = None,
    tz: Zone = None,
    lake: LakeOption = None,
    config: OptionalConfig = None,
    output: OutputOption = Output.table,
) -> None:
    """List the jobs that waited or ran at a moment. Each has the state and the GPUs that it had then."""
    from jobtide.analysis import caveats
    from jobtide.analysis.moment import present
    from jobtide.lake.reader import Reader

    moment = typed_time("TIME", time := " ".join(words), tz)
    assert moment
    fetch = (reader := Reader(lake_of(lake, config))).fetch
    host, _, index = (gpu or "").rpartition(":")
    if gpu is not None and not (index.isdecimal() and len(index) < 10 and (not host or node in (None, host))):
        raise UsageError("--gpu: give an index such as 2 with --node, or both as in gpu01:2")
    jobs, notes = present(fetch, moment, cluster, host or node, int(index) if index else None)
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


def report(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help=", ".join(REPORTS) + ".", autocompletion=lambda: list(REPORTS))
    ],
    since: Since = None,
    until: Until = None,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help=f"Columns to group by. The first is the default. {_GROUPINGS}."),
    ] = None,
    cluster: Cluster = None,
    tz: Zone = None,
    sql: Annotated[bool, typer.Option("--sql", help="Print the query instead of running it.")] = False,
    lake: LakeOption = None,
    config: OptionalConfig = None,
    output: OutputOption = Output.table,
) -> None:
    """Report on a period. Choose GPU-hours, CPU-hours, waits, failures, downtime, idle GPUs, churn or profiles."""
    chosen = find_report(name)
    scope = Scope(typed_time("--since", since, tz), typed_time("--until", until, tz), cluster)
    query = chosen.sql(scope, ",".join(by) if by else None)
    if sql:
        print(query, end="")
        return
    from jobtide.analysis import caveats
    from jobtide.lake.reader import Reader

    fetch = (reader := Reader(lake_of(lake, config))).fetch
    columns, rows = reader.query(query)
    print_rows(columns, aligned(list(rows)) if output is Output.table else rows, output)
    if chosen.about != "profiles":
        print_notes(
            caveats.gap_notes(fetch, scope, "the period includes", "managers" if chosen.about == "managers" else "jobs")
        )
        print_notes(caveats.reach_notes(fetch, scope, of_jobs=chosen.about == "jobs"))
    if chosen.counts_tasks:
        print_notes(caveats.array_notes(fetch, scope))
    if chosen.needs:
        print_notes(caveats.uncounted_notes(fetch, scope, chosen.needs))
