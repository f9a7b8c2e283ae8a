"""`jobtide events`."""

import fnmatch
from itertools import chain, islice
from typing import Annotated

import typer

from jobtide.cli.options import LakeOption, OptionalConfig, Output, Since, Until, lake_of
from jobtide.cli.output import print_notes, print_rows
from jobtide.config.given import stored_names, typed_time
from jobtide_connectors.errors import UsageError


def events(
    types: Annotated[
        list[str] | None, typer.Option("--type", help="A type, a family or a pattern: job.seen, gres.")
    ] = None,
    job: Annotated[str | None, typer.Option(metavar="ID", help="A raw id, a display id, or an array's id.")] = None,
    user: Annotated[str | None, typer.Option(metavar="NAME", help="The job's or manager's owner.")] = None,
    cluster: Annotated[str | None, typer.Option(metavar="NAME", help="Only this cluster, in any letter case.")] = None,
    since: Since = None,
    until: Until = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing new events, as JSON lines.")] = False,
    group: Annotated[str | None, typer.Option(metavar="NAME", help="Follow from where this group left off.")] = None,
    lake: LakeOption = None,
    config: OptionalConfig = None,
    output: Annotated[
        Output | None, typer.Option("--output", "-o", case_sensitive=False, help="The output format.")
    ] = None,
) -> None:
    """List events, oldest first. As JSON, each has all the columns of its family."""
    from jobtide.analysis.selection import Selection
    from jobtide.lake.reader import Reader
    from jobtide.model.events import family_of
    from jobtide.model.schemas import ENVELOPE, FAMILIES
    from jobtide.queries.scope import Scope

    patterns = [
        kind if "." in kind or "*" in kind else f"{kind}.*" for kind in ",".join(types or []).lower().split(",") if kind
    ]
    scope = Scope(typed_time("--since", since, None), typed_time("--until", until, None), cluster)
    chosen = Selection(patterns, job, user and stored_names([user], lake, config)[0], scope)
    output = output or (Output.jsonl if follow else Output.table)
    shown = {Output.table: ["occurred_at", "type", "cluster", "summary"], Output.csv: list(ENVELOPE)}.get(output)
    if follow:
        from jobtide.cli.follow import print_as_they_come

        print_as_they_come(chosen, lake, config, group, shown, output)
        return
    if group:
        raise UsageError("--group applies only with --follow")
    reader = Reader(lake_of(lake, config))
    found = reader.query(chosen.sql(reader.fetch, shown), ordered=True).rows
    first = list(islice(found, 1))
    rows = ({name: row[name] for name in shown or FAMILIES[family_of(row)].columns} for row in chain(first, found))
    print_rows(shown or (), rows, output)
    if not first:
        from jobtide.alerts.match import TYPES

        unknown = [each.removesuffix(".*") for each in patterns if not fnmatch.filter(TYPES, each)]
        print_notes(f"there is no event type {each!r}" for each in unknown)
        print_notes(chosen.unknown_names(reader.fetch))
