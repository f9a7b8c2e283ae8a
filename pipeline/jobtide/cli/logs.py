"""The `logs` command."""

from itertools import chain
from typing import Annotated

import typer

from jobtide.cli.options import Cluster, LakeOption, OptionalConfig, Output, OutputOption, Since, Until, Zone, lake_of
from jobtide.cli.output import print_notes, print_rows, printable
from jobtide.config.given import typed, typed_time
from jobtide.queries.cells import as_text
from jobtide.queries.scope import Scope
from jobtide_connectors.errors import JobtideError, UsageError


def logs(
    job: Annotated[str | None, typer.Option(metavar="ID", help="Only its nodes, while it ran.")] = None,
    node: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Only these nodes, such as gpu[01-04].")] = None,
    since: Since = None,
    until: Until = None,
    grep: Annotated[
        str | None, typer.Option(metavar="PATTERN", help="Only messages that match; (?i) ignores case.")
    ] = None,
    cluster: Cluster = None,
    tz: Zone = None,
    lake: LakeOption = None,
    config: OptionalConfig = None,
    output: OutputOption = Output.table,
) -> None:
    """Print lines of the nodes' logs, oldest first."""
    from jobtide.analysis import log_search
    from jobtide.analysis.story import find_attempts
    from jobtide.lake import log_files, manifest
    from jobtide.lake.reader import Reader
    from jobtide.parsing import host_lists

    scope = Scope(typed_time("--since", since, tz), typed_time("--until", until, tz), cluster)
    nodes = [name for each in node or () for name in typed("--node", host_lists.expand, each.replace(" ", "")) or [""]]
    reader = Reader(folder := lake_of(lake, config))
    try:
        reader.fetch(scope.fill("SELECT regexp_matches('', $pattern)", pattern=grep or ""))
    except JobtideError as error:
        raise UsageError(f"--grep: {str(error).partition(': ')[2].splitlines()[0]}") from None
    attempts = None if job is None else find_attempts(reader.fetch, job, cluster)
    if attempts == []:
        raise JobtideError(f"the lake {folder.root} has no job {job!r}" + (f" in {cluster}" if cluster else ""))
    columns, rows = reader.query(log_search.query(scope, nodes, attempts, grep), ordered=True)
    first = next(rows, None)
    rows = chain([first] if first else [], rows)
    if output is Output.table:  # a table would have to hold every line first
        for row in rows:
            pid = "" if row["pid"] is None else f"[{row['pid']}]"
            print(printable(f"{as_text(row['logged_at'])} {row['node']} {row['program']}{pid}: {row['message']}"))
    else:
        print_rows(columns, rows, output)
    if not folder.names([log_files.TABLE]):
        print_notes(["the lake has no log lines: ingest a node's syslog, or add a source that reads it"])
    elif attempts and not any(each["nodes"] and each["started_at"] for each in attempts):
        print_notes(["it is not known that the job has run, or on which nodes"])
    elif not first:
        print_notes(["no stored line is selected"])
    print_notes(filter(None, [manifest.log_warning(folder)]))
