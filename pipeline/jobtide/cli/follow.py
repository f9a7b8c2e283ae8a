"""`jobtide events --follow`."""

import csv
import io
import signal
import sys
from collections.abc import Iterable
from contextlib import redirect_stdout, suppress
from typing import TYPE_CHECKING, Any

from jobtide.cli.options import Output
from jobtide.cli.output import print_rows

if TYPE_CHECKING:
    from jobtide.consumer import Event

_JOB_NAMES = ("display_id", "array_job_id", "het_job_id")


def print_as_they_come(
    events: Iterable["Event"],
    columns: list[str] | None,
    output: Output,
    job: str | None,
    user: str | None,
    until: float,
) -> None:
    """Until a signal. Each event is flushed before it counts as handled."""
    from msgspec.structs import asdict

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    raw_ids = {job}  # only a job's own events say which array it is of
    if output is Output.csv:
        csv.writer(sys.stdout).writerow(columns or ())
    with suppress(KeyboardInterrupt):
        for event in events:
            row: dict[str, Any] = asdict(event)
            if job and job in map(row.get, _JOB_NAMES):
                raw_ids.add(row["job_id"])
            is_theirs = not user or user in (row.get("user_name"), row.get("owner"))
            if is_theirs and (not job or row.get("job_id") in raw_ids) and event.occurred_at.timestamp() < until:
                with redirect_stdout(io.StringIO()) as text:
                    print_rows(columns or (), [row], output)
                print(text.getvalue().partition("\n")[2] if columns else text.getvalue(), end="", flush=True)
