"""The `jobtide` program: its commands, its log, and its exit status."""

import io
import logging
import os
import sqlite3
import sys
from importlib import import_module
from typing import Annotated, NoReturn

import typer

from jobtide.cli.output import printable
from jobtide.service.tuning import tune
from jobtide_connectors.database import is_damage
from jobtide_connectors.errors import JobtideError, UsageError

# Each command, with its module. That has a function of the same name, or else a group of commands in `app`.
_COMMANDS = {
    "ingest": "ingest",
    "imports": "imports",
    "undo": "imports",
    "rezone": "imports",
    "run": "operate",
    "sql": "read",
    "events": "events",
    "job": "analyse",
    "at": "analyse",
    "logs": "logs",
    "wait": "wait",
    "report": "report",
    "audit": "audit",
    "serve": "serve",
    "views": "read",
    "init": "operate",
    "check": "operate",
    "status": "operate",
    "replay": "load",
    "reconcile": "load",
    "publish": "operate",
    "verify": "backup",
    "backup": "backup",
    "forget": "forget",
    "alerts": "alerts",
    "statement": "statement",
    "credit": "entries",
    "fee": "entries",
}


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # sys.stderr is looked up each time, because the progress bar replaces it.
        print(f"jobtide: {printable(record.getMessage())}", file=sys.stderr)


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"jobtide {version('jobtide')}")
        raise typer.Exit


def _setup(
    version: Annotated[bool, typer.Option("--version", callback=_version, is_eager=True, help="Show version.")] = False,
    verbose: Annotated[bool, typer.Option("--verbose", help="Also show what the Kafka clients log.")] = False,
) -> None:
    """Change-data-capture for HPC schedulers."""
    logging.basicConfig(level=logging.INFO if verbose else logging.CRITICAL + 1, handlers=[_Stderr()], force=True)
    logging.getLogger("jobtide").setLevel(logging.INFO)


def _program(arguments: list[str]) -> typer.Typer:
    """Has only the command that the arguments begin with, if any, because loading the others takes time."""
    app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None, callback=_setup)
    for name in _COMMANDS.keys() & arguments[:1] or _COMMANDS:
        module = import_module(f"{__package__}.{_COMMANDS[name]}")
        if hasattr(module, "app"):
            app.add_typer(module.app, name=name)
        else:
            app.command()(getattr(module, name))
    return app


def execute(arguments: list[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    try:
        try:
            _program(sys.argv[1:] if arguments is None else arguments)(arguments, prog_name="jobtide")
        except* (JobtideError, OSError, sqlite3.DatabaseError) as group:
            raise _first(group) from None
    except SystemExit as end:
        return int(end.code or 0)
    except (JobtideError, OSError, sqlite3.DatabaseError) as error:
        is_damaged = isinstance(error, sqlite3.Error) and is_damage(error)
        advice = ": `jobtide verify` names the file and says what to do" if is_damaged else ""
        for line in f"{error}{advice}".split("\n"):
            print(f"jobtide: {printable(line)}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    return 0


def main() -> NoReturn:
    tune()
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # looking for them reads every installed package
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
