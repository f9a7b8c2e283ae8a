"""`jobtide events`."""

from typing import TYPE_CHECKING, Annotated

import typer

from jobtide.cli.options import LakeOption, OptionalConfig, Output, OutputOption, Since, Until, lake_of, moment, typed
from jobtide.cli.output import print_rows

if TYPE_CHECKING:
    from jobtide.lake.layout import Lake

_JOB_NAMES = ("display_id", "array_job_id", "het_job_id")


def events(
    types: Annotated[
        list[str] | None, typer.Option("--type", help="A type, a family or a pattern: job.seen, gres.")
    ] = None,
    job: Annotated[str | None, typer.Option(metavar="ID", help="A raw id, a display id, or an array's id.")] = None,
    user: Annotated[str | None, typer.Option(metavar="NAME", help="The job's or manager's owner.")] = None,
    cluster: Annotated[str | None, typer.Option(metavar="NAME", help="Only this cluster.")] = None,
    since: Since = None,
    until: Until = None,
    lake: LakeOption = None,
    config: OptionalConfig = None,
    output: OutputOption = Output.table,
) -> None:
    """List events, oldest first. As JSON, each has all the columns of its family."""
    from jobtide.lake import reader
    from jobtide.lake.schemas import COMMON, SCHEMAS, columns

    patterns = [
        kind if "." in kind or "*" in kind else f"{kind}.*" for kind in ",".join(types or []).lower().split(",") if kind
    ]
    folder = lake_of(lake, config)
    filters = {
        "list_bool_or([type GLOB pattern FOR pattern IN ?])": patterns or None,
        "job_id IN (SELECT unnest(?))": job and _raw_ids(folder, job),
        "? IN (user_name, owner)": user,
        "cluster = ?": cluster,
        "occurred_at >= to_timestamp(?)": typed("--since", moment, since),
        "occurred_at < to_timestamp(?)": typed("--until", moment, until),
    }
    used = {condition: value for condition, value in filters.items() if value is not None}
    shown = {Output.table: ["occurred_at", "type", "cluster", "summary"], Output.csv: COMMON}.get(output)
    everything = " UNION ALL BY NAME ".join(f"FROM {family}_events" for family in SCHEMAS)
    answer = reader.query(
        folder,
        f"SELECT {', '.join(shown or '*')} FROM ({everything})"
        f" WHERE {' AND '.join(used) or 'true'} ORDER BY occurred_at, entity, revision, observed_at, type",
        list(used.values()),
        ordered=True,
    )
    own = {family: columns(family) for family in SCHEMAS}
    rows = ({name: row[name] for name in shown or own[row["type"].partition(".")[0]]} for row in answer.rows)
    print_rows(shown or (), rows, output)


def _raw_ids(lake: "Lake", job: str) -> list[str]:
    """Asked column by column, so that Parquet's statistics rule out most files."""
    from jobtide.lake import reader

    named = " UNION ".join(f"SELECT job_id FROM job_events WHERE {name} = $1" for name in _JOB_NAMES)
    return [job, *(row["job_id"] for row in reader.query(lake, named, [job]).rows)]
