"""The `wait` command."""

import re
import time
from itertools import chain
from math import inf
from typing import Annotated

import typer

from jobtide.cli.options import Cluster, LakeOption, OptionalConfig, Output, OutputOption, settings_of
from jobtide.cli.output import print_notes, print_rows
from jobtide.config.given import typed, typed_time
from jobtide.wording import some
from jobtide_connectors.errors import UsageError

TIMED_OUT = 124  # as `timeout` exits
_ID = re.compile(r"(?:\[[^\[\]]*\]|[^\s,])+")  # a comma in brackets separates tasks


def wait(
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help="Ids of jobs, of tasks such as 7_3, or of arrays.")],
    timeout: Annotated[str | None, typer.Option(metavar="DURATION", help="Exit with 124 after this long.")] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="Ignore jobs that had the id before then.")] = None,
    cluster: Cluster = None,
    lake: LakeOption = None,
    config: OptionalConfig = None,
    output: OutputOption = Output.table,
) -> None:
    """Return when the jobs have ended for good: with 0 if all completed, and otherwise with 1.

    It prints the state of each job, task or whole array. It waits through requeues, and for a job that no poll has seen
    yet. If an id has been used before, the newest job counts.

    A NODE_FAIL or PREEMPTED that no poll has shown to be final is taken as final once the cluster's data has gone on
    for ten minutes. It waits as long before it gives up on a task that left the queue without a record, and for an
    array that no poll has listed. Where only logs or accounting are read, an array's size may be unknown. It then exits
    with 2, and you must name the tasks.
    """
    from jobtide.analysis.endings import subject
    from jobtide.consumer import waiting
    from jobtide.lake.layout import Lake
    from jobtide.parsing.user_times import seconds

    # `sbatch --parsable` may add the cluster after a semicolon.
    names = list(dict.fromkeys(name.partition(";")[0] for each in ids for name in _ID.findall(each)))
    if not names or not all(names) or not all(each.strip() for each in ids):
        raise UsageError("a job's id is empty")
    longest, earliest = typed("--timeout", seconds, timeout), typed_time("--since", since, None)
    deadline, settings = time.monotonic() + (inf if longest is None else longest), settings_of(config, lake)
    folder, uses_kafka = Lake(settings.lake), bool(settings.kafka and not lake)
    if not (settings.file or folder.exists()):
        raise UsageError(f"there is no lake at {folder.root}: give --lake or --config")
    stored = next(later := waiting.in_lake(folder, names, cluster))
    sights = chain([stored], waiting.on_kafka(settings.file, stored, cluster) if uses_kafka else later)
    found: dict[str, dict[str, str] | None] = dict.fromkeys(names)
    for sight in sights:
        found = {name: sight.outcomes(name, earliest) for name in names} if sight else found
        if all(found.values()) or time.monotonic() >= deadline:
            break
    states = {task: state for each in found.values() for task, state in (each or {}).items()}
    print_rows(
        ["display_id", "state"], ({"display_id": task, "state": state} for task, state in states.items()), output
    )
    if open_ids := [name for name, each in found.items() if not each]:
        unseen = [name for name in open_ids if sight and not sight.attempts[subject(name)]]
        hint = f"; no job {some(unseen)} has been seen{f' in {cluster}' if cluster else ''}" if unseen else ""
        print_notes([f"timed out, with no known end of {some(open_ids)}{hint}"])
        raise typer.Exit(TIMED_OUT)
    raise typer.Exit(any(state != "COMPLETED" for state in states.values()))
