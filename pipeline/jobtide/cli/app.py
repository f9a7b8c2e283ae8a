"""The `jobtide` program: its commands, its log, and its exit status."""

import io
import logging
import os
import sqlite3
import sys
from typing import Annotated, NoReturn

import typer

from jobtide.cli import alerts, analyse, backup, events, forget, load, operate, read, report, serve, statement
from jobtide.cli.output import printable
from jobtide.service.tuning import tune
from jobtide_connectors.database import is_damage
from jobtide_connectors.errors import JobtideError, UsageError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    load.ingest,
    operate.run,
    read.sql,
    events.events,
    analyse.job,
    analyse.at,
    report.report,
    serve.serve,
    read.views,
    operate.init,
    operate.check,
    operate.status,
    load.replay,
    load.reconcile,
    operate.publish,
    backup.verify,
    backup.backup,
    forget.forget,
):
    app.command()(command)
app.add_typer(alerts.app, name="alerts")
app.add_typer(statement.app, name="statement")


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # sys.stderr is looked up each time, because the progress bar replaces it.
        print(f"jobtide: {printable(record.getMessage())}", file=sys.stderr)


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"jobtide {version('jobtide')}")
        raise typer.Exit


@app.callback()
def _setup(
    version: Annotated[bool, typer.Option("--version", callback=_version, is_eager=True, help="Show version.")] = False,
    verbose: Annotated[bool, typer.Option("--verbose", help="Also show what the Kafka clients log.")] = False,
) -> None:
    """Change-data-capture for HPC schedulers."""
    logging.basicConfig(level=logging.INFO if verbose else logging.CRITICAL + 1, handlers=[_Stderr()], force=True)
    logging.getLogger("jobtide").setLevel(logging.INFO)


def execute(arguments: list[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    try:
        try:
            app(arguments, prog_name="jobtide")
        except* (JobtideError, OSError, sqlite3.DatabaseError) as group:
            raise _first(group) from None
    except SystemExit as end:
        return int(end.code or 0)
    except (JobtideError, OSError, sqlite3.DatabaseError) as error:
        advice = ": `jobtide verify` names the file and says what to do" * (
            isinstance(error, sqlite3.Error) and is_damage(error)
        )
        for line in f"{error}{advice}".split("\n"):
            print(f"jobtide: {printable(line)}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    return 0


def main() -> NoReturn:
    tune()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = execute()
        sys.stdout.flush()
    except BrokenPipeError:
        status = 1
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
        status = 1
    # Exit at once: all data is on disk by now, and Faust's threads can keep running after their app has stopped.
    os._exit(status)


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
