"""The `sql` and `views` commands."""

from pathlib import Path
from typing import Annotated

import typer

from jobtide.cli.options import LakeOption, OptionalConfig, Output, OutputOption, lake_of
from jobtide.cli.output import print_notes, print_rows
from jobtide_connectors.errors import JobtideError, UsageError


def sql(
    query: Annotated[str | None, typer.Argument(help="DuckDB SQL on jobs, gpu_allocations, events...")] = None,
    lake: LakeOption = None,
    config: OptionalConfig = None,
    output: OutputOption = Output.table,
) -> None:
    """Run a query on the lake. Without a query, list its tables, views and columns."""
    from jobtide.lake.reader import Reader

    if query is None:
        _list_columns(output)
    elif not query.strip(" ;\n"):
        raise UsageError("the query is empty")
    else:
        reader = Reader(lake_of(lake, config))
        reader.define()  # the query may list the views
        print_rows(*reader.query(query), output)


def views(
    file: Annotated[Path, typer.Argument(help="The file to write, such as lake.duckdb.")],
    force: Annotated[bool, typer.Option("--force", help="Replace the file and all its contents.")] = False,
    lake: LakeOption = None,
    config: OptionalConfig = None,
) -> None:
    """Write a .duckdb file of views on the lake. DBeaver, Grafana and the DuckDB shell can open it.

    The file needs DuckDB 2.0 or later. It holds no data, and each column's description is stored as its comment. Open
    it read-only, because a program that opens it for writing locks out all others. If the lake moves, write the file
    again with `--force`, or run `SET VARIABLE lake = '/new/place'` before your queries.
    """
    from jobtide.lake.glossary import write_views

    if file.is_dir() or not file.parent.is_dir():
        raise UsageError(f"{file} must name a file in a folder that exists")
    if file.exists() and not force:
        raise UsageError(f"{file} exists: --force replaces it")
    if not (folder := lake_of(lake, config)).root.is_dir():
        raise JobtideError(f"there is no lake at {folder.root}")
    write_views(folder, file)
    print_notes([f"wrote {file}; open it read-only, so that others can open it too"])


def _list_columns(output: Output) -> None:
    from jobtide.lake.glossary import relations

    if output is not Output.table:
        names = ["table", "kind", "column", "type", "meaning"]
        cells = ((each.name, each.kind, *column) for each in relations() for column in each.columns)
        print_rows(names, (dict(zip(names, row, strict=True)) for row in cells), output)
        return
    for relation in relations():
        print(f"{relation.name} ({relation.kind}): {relation.about}")
        for name, kind, meaning in relation.columns:
            print(f"  {name:25} {kind:12} {meaning}")
        print()
