"""The `job` and `at` commands."""

from typing import Annotated

import typer

from jobtide.cli.options import Cluster, LakeOption, OptionalConfig, Output, OutputOption, Zone, lake_of
from jobtide.cli.output import print_notes, print_rows
from jobtide.config.given import typed_time
from jobtide.queries.scope import Row
from jobtide.wording import stamp

FEW_TASKS = 3
_AT_COLUMNS = ["display_id", "state", "user_name", "name", "nodes", "gpus_held", "started_at", "ended_at", "last_state"]


def job(
    job_id: Annotated[
        str,
        typer.Argument(
            metavar="ID", help="A raw id, an id such as 7_3 or 24+1, or the id of a whole array or heterogeneous job."
        ),
    ],
    cluster: Cluster = None,
    everything: Annotated[bool, typer.Option("--all", help="Show the steps of every task of a large array.")] = False,
    lake: LakeOption = None,
    config: OptionalConfig = None,
    output: OutputOption = Output.table,
) -> None:
    """Show one job's timeline. It includes all attempts and array tasks.

    It has each attempt's submission, changes, start, GPUs, suspensions, linked profile, outages of its nodes, gaps in
    the data, end and usage. Steps that jobtide deduced are marked `inferred`. The table of an array opens with its
    tasks by state, and then follows one task of each state.

    If several jobs had the id, all are shown; `--cluster` narrows the result. An unknown id gives exit status 1.
    """
    from jobtide.analysis.story import separate_jobs
    from jobtide.analysis.timeline import summary
    from jobtide.api import Source

    source = Source(lake_of(lake, config), config)
    attempts = source.attempts(job_id, cluster)
    shown, jobs = attempts, separate_jobs(attempts)
    if (
        output is Output.table
        and len(jobs) == 1
        and len({each["job_id"] for each in attempts if each["array_job_id"]}) > 1
    ):
        print_rows(["state", "tasks", "ran", "which"], summary(attempts), output)
        print()
        shown = attempts if everything else _examples(attempts)
    result = source.story(shown)
    steps, columns = result.rows, result.columns
    if output is Output.table:
        varying = [name for name in ("cluster", "display_id", "attempt") if len({each[name] for each in attempts}) > 1]
        columns = ["occurred_at", *varying, "step", "state", "detail"]
        steps = [step | {"detail": step["detail"] + " (inferred)" * step["inferred"]} for step in steps]
    print_rows(columns, steps, output)
    if len(shown) < len(attempts):
        print_notes(["the steps are those of one task in each state: name another task, or add --all"])
    print_notes(result.notes)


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
    """List the jobs that waited or ran at a moment. Each has the state and the GPUs that it had then.

    A job counts as running in the second when it starts, but not in the second when it ends. One that vanished is
    listed up to the time when it was last seen. After the lake's last update, jobs keep their last known state until an
    hour after their time limit.

    Accounting records neither when a job was suspended nor which GPUs it had. So if accounting is the only source, a
    suspended job is RUNNING for its whole run. `--gpu` lists the jobs that are known to have held the GPU, and names on
    stderr those that may have.
    """
    from jobtide.api import Source

    moment = typed_time("TIME", time := " ".join(words), tz)
    assert moment
    result = Source(lake_of(lake, config), config).at(moment.isoformat(), node, gpu, cluster, tz)
    columns = ["cluster"] * (len({each["cluster"] for each in result.rows}) > 1) + _AT_COLUMNS
    print_notes([f"at {stamp(moment)}"] * (time != stamp(moment)))
    print_rows(columns if output is Output.table else result.columns, result.rows, output)
    print_notes(result.notes)
