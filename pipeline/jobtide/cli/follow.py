"""`jobtide events --follow`."""

import csv
import io
import signal
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path

from msgspec.structs import asdict

from jobtide.analysis.selection import Selection
from jobtide.cli.options import Output, lake_of
from jobtide.cli.output import print_rows
from jobtide.config.choice import choose
from jobtide.consumer import subscribe
from jobtide_connectors.errors import UsageError


def print_as_they_come(
    chosen: Selection,
    lake: Path | None,
    config: Path | None,
    group: str | None,
    columns: list[str] | None,
    output: Output,
) -> None:
    """Prints events until a signal arrives. Each event is flushed before it counts as handled."""
    if output is Output.json:
        raise UsageError("with --follow a JSON array would never end: use --output jsonl")
    if lake or not choose(config, lake).file:
        lake_of(lake, None)
    cluster, since = chosen.scope.cluster, chosen.scope.since
    where = None if cluster is None else {"cluster": cluster}
    events = subscribe(*chosen.patterns, config=config, lake=lake, group=group, where=where, since=since)
    with events, suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        if output is Output.csv:
            csv.writer(sys.stdout).writerow(columns or ())
        for row in chosen.among(map(asdict, events)):
            with redirect_stdout(io.StringIO()) as text:
                print_rows(columns or (), [row], output)
            print(text.getvalue().partition("\n")[2] if columns else text.getvalue(), end="", flush=True)
