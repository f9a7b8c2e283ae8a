"""Commands that read the history."""

from typing import Annotated

import typer

from jobtide.cli.options import LakeOption, OptionalConfig, Output, OutputOption, lake_of
from jobtide.cli.output import print_rows
from jobtide_connectors.errors import UsageError


def sql(
    query: Annotated[str, typer.Argument(help="DuckDB SQL on jobs, gpu_allocations, managers, events, job_events...")],
    lake: LakeOption = None,
    config: OptionalConfig = None,
    output: OutputOption = Output.table,
) -> None:
    """Run a query on the lake."""
    from jobtide.lake import reader

    if not query.strip(" ;\n"):
        raise UsageError("the query is empty")
    print_rows(*reader.query(lake_of(lake, config), query), output)
