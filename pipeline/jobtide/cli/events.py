"""`jobtide events`."""

from datetime import UTC, datetime
from math import inf
from typing import Annotated

import typer

from jobtide.cli.follow import print_as_they_come
from jobtide.cli.options import LakeOption, OptionalConfig, Output, Since, Until, lake_of, moment, typed
from jobtide.cli.output import print_rows
from jobtide_connectors.errors import UsageError


def events(
    types: Annotated[
        list[str] | None, typer.Option("--type", help="A type, a family or a pattern: job.seen, gres.")
    ] = None,
    job: Annotated[str | None, typer.Option(metavar="ID", help="A raw id, a display id, or an array's id.")] = None,
    user: Annotated[str | None, typer.Option(metavar="NAME", help="The job's or manager's owner.")] = None,
    cluster: Annotated[str | None, typer.Option(metavar="NAME", help="Only this cluster.")] = None,
    since: Since = None,
    until: Until = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on with new events, as JSON lines.")] = False,
    group: Annotated[str | None, typer.Option(metavar="NAME", help="Follow from where this group left off.")] = None,
    lake: LakeOption = None,
    config: OptionalConfig = None,
    output: Annotated[
        Output | None, typer.Option("--output", "-o", case_sensitive=False, help="How to print rows.")
    ] = None,
) -> None:
    """List events, oldest first. As JSON, each has all the columns of its family."""
    from jobtide.analysis.story import raw_ids, spellings
    from jobtide.lake.reader import Reader
    from jobtide.lake.schemas import COMMON, SCHEMAS, columns

    patterns = [
        kind if "." in kind or "*" in kind else f"{kind}.*" for kind in ",".join(types or []).lower().split(",") if kind
    ]
    start, end = typed("--since", moment, since), typed("--until", moment, until)
    output = output or (Output.jsonl if follow else Output.table)
    shown = {Output.table: ["occurred_at", "type", "cluster", "summary"], Output.csv: COMMON}.get(output)
    if group and not follow:
        raise UsageError("--group applies only with --follow")
    if follow:
        from jobtide.consumer import subscribe

        if output is Output.json:
            raise UsageError("with --follow a JSON array would never end: use --output jsonl")
        if lake or not config:
            lake_of(lake, None)
        first, where = (
            None if start is None else datetime.fromtimestamp(start, UTC),
            {"cluster": cluster} if cluster else None,
        )
        with subscribe(*patterns, config=config, lake=lake, group=group, where=where, since=first) as followed:
            print_as_they_come(followed, shown, output, job, user, inf if end is None else end)
        return
    reader = Reader(lake_of(lake, config), spellings(job) if job else ())
    filters = {
        "list_bool_or([type GLOB pattern FOR pattern IN ?])": patterns or None,
        "job_id IN ?": [job, *raw_ids(reader.ask, job)] if job else None,
        "? IN (user_name, owner)": user,
        "cluster = ?": cluster,
        "occurred_at >= to_timestamp(?)": start,
        "occurred_at < to_timestamp(?)": end,
    }
    used = {condition: value for condition, value in filters.items() if value is not None}
    everything = " UNION ALL BY NAME ".join(f"FROM {family}_events" for family in SCHEMAS)
    answer = reader.query(
        f"SELECT {', '.join(shown or '*')} FROM ({everything})"
        f" WHERE {' AND '.join(used) or 'true'} ORDER BY occurred_at, entity, revision, observed_at, type",
        list(used.values()),
        ordered=True,
    )
    own = {family: columns(family) for family in SCHEMAS}
    rows = ({name: row[name] for name in shown or own[row["type"].partition(".")[0]]} for row in answer.rows)
    print_rows(shown or (), rows, output)
