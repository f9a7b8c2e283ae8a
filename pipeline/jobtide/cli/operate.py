"""Commands that set up and run the live pipeline."""

import os
import signal
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from jobtide.cli.options import (
    LakeOption,
    OptionalConfig,
    Output,
    OutputOption,
    required_settings,
    settings_of,
)
from jobtide.cli.output import print_rows
from jobtide.config.choice import DEFAULT_CONFIG
from jobtide.lake.layout import Lake
from jobtide_connectors.errors import UsageError


class Role(StrEnum):
    connect = "connect"
    process = "process"
    sink = "sink"
    alert = "alert"


def run(
    config: OptionalConfig = None,
    lake: LakeOption = None,
    role: Annotated[list[Role] | None, typer.Option(help="Run only this role; may be repeated.")] = None,
    until_idle: Annotated[bool, typer.Option("--until-idle", help="Exit when all available input is stored.")] = False,
) -> None:
    """Run the live pipeline. It runs in one process, or on Kafka if the config has a [kafka] section.

    On SIGTERM, each role gets up to 5 s to process its pending input and 5 s to make the results durable, and the exit
    status is 0. Unprocessed input stays in the spool or on the topics.

    On SIGHUP it finishes its work in the same way, and restarts with the new config and the same process id. If the new
    config is invalid, it reports why and continues with the old one.
    """
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))  # until the pipeline is up, there is nothing to drain
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])  # delay any reload until then
    import asyncio

    from jobtide.ingest.new_sources import check_is_new
    from jobtide.runtime import reloading
    from jobtide.runtime.gate import Gates
    from jobtide.runtime.roles import run
    from jobtide.service.counters import Counters

    settings, counters, roles = required_settings(config, lake), Counters(), role or list(Role)
    gates = Gates(settings, partial(check_is_new, settings))
    may_reload = partial(reloading.is_valid, partial(required_settings, config, lake), settings, roles)
    # asyncio.run is not used: at exit it would wait for Kafka clients, which hang while the broker is down.
    if asyncio.new_event_loop().run_until_complete(
        run(settings, roles, counters, gates, until_idle=until_idle, may_reload=may_reload)
    ):
        reloading.start_again()
    if until_idle and gates.refusals:
        raise typer.Exit(2)
    raise typer.Exit(1 if until_idle and counters.found["source.rejected"] else 0)


def init(
    config: Annotated[Path, typer.Option(metavar="FILE", help="The file to write.")] = DEFAULT_CONFIG,
    lake: Annotated[str, typer.Option(metavar="DIR", help="The lake, relative to the config's folder.")] = "lake",
) -> None:
    """Write a config for the schedulers on this host."""
    import asyncio

    from jobtide.operations.init import draft_config

    if config.exists():
        raise UsageError(f"{config} exists already: remove it, or name another file with --config")
    text, found = asyncio.run(draft_config(lake))
    config.parent.mkdir(parents=True, exist_ok=True)
    config.write_text(text)
    option = "" if config == DEFAULT_CONFIG else f" --config {config}"
    if found:
        typer.echo(f"Found {' and '.join(found)}, and wrote {config}. Start with: jobtide run{option}", err=True)
    else:
        typer.echo(f"Found no scheduler on PATH. Wrote {config}: add a [[source]] to it.", err=True)


def check(config: OptionalConfig = None, lake: LakeOption = None, output: OutputOption = Output.table) -> None:
    """Test every source, the broker and the lake. Says what to fix."""
    import asyncio

    from jobtide.operations.check import Finding, check

    async def collect() -> list[Finding]:
        return [finding async for finding in check(required_settings(config, lake))]

    findings = asyncio.run(collect())
    print_rows(Finding._fields, (finding._asdict() for finding in findings), output)
    raise typer.Exit(1 if any(finding.status == "problem" for finding in findings) else 0)


def status(config: OptionalConfig = None, lake: LakeOption = None, output: OutputOption = Output.table) -> None:
    """Show each source's freshness, lag and rejects.

    A source is `ok`, `failing`, `stale` or has `no data`. It is stale when its polls have stopped, including polls that
    are saved to a tailed file. A log with no new lines is not stale.

    `lag` is the number of raw messages that are not yet committed, which happens once each `flush`. It counts those in
    the spool and, on Kafka, those on the partition of the source's cluster.
    """
    from jobtide.operations.status import COLUMNS, status

    print_rows(COLUMNS, status(settings_of(config, lake)), output)


def publish(
    config: OptionalConfig = None,
    lake: LakeOption = None,
    take_over: Annotated[bool, typer.Option("--take-over", help="Replace all published rows by this lake's.")] = False,
) -> None:
    """Publish the lake to Iceberg now. `run` does that on a schedule."""

    if not (iceberg := (settings := required_settings(config, lake)).iceberg):
        raise UsageError(f"{settings.file} has no [iceberg] section")
    iceberg.check_installed()
    from jobtide.iceberg.publication import publish

    added = publish(Lake(settings.lake), iceberg, settings.keep_jobs, takes_over=take_over)
    typer.echo(f"Iceberg is up to date; {added:,} events and samples were new.", err=True)
