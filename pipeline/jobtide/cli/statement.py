"""The `statement` commands."""

import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

import typer

from jobtide.cli.audit import Offline, gather
from jobtide.cli.options import (
    Accounts,
    Form,
    FormOption,
    LakeOption,
    OptionalConfig,
    Output,
    OutputOption,
    config_of,
    lake_of,
)
from jobtide.cli.output import print_figures, print_notes, print_rows
from jobtide.config.given import names, typed_zone
from jobtide.lake import modes
from jobtide.lake.layout import Lake
from jobtide.wording import counted
from jobtide_connectors.errors import JobtideError, UsageError

if TYPE_CHECKING:
    from jobtide.billing.closing import Closing
    from jobtide.billing.statement import Statement

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Close and show monthly statements.")
Month = Annotated[str, typer.Argument(metavar="YYYY-MM", help="The month.")]
_IN_A_TABLE = ["account", "kind", "period", "cluster", "display_id", "user_name"]
_IN_A_TABLE += ["cpu_hours", "gpu_hours", "billing_hours", "charge", "note"]


@app.command()
def close(
    month: Month,
    tz: Annotated[str | None, typer.Option(metavar="ZONE", help="The zone in which months begin; else UTC.")] = None,
    preview: Annotated[bool, typer.Option("--preview", help="Print the lines as they are now; store nothing.")] = False,
    reprice: Annotated[bool, typer.Option("--reprice", help="Adjust closed months to the config's rates.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="On a terminal, do not show the totals and ask first.")] = False,
    accept_findings: Annotated[
        bool, typer.Option("--accept-findings", help="Close in spite of what the audit finds, and record that.")
    ] = False,
    offline: Offline = False,
    lake: LakeOption = None,
    config: OptionalConfig = None,
    output: OutputOption = Output.table,
) -> None:
    """Audit a month and freeze its charges, with adjustments to earlier months. Prints each account's total.

    Closing cannot be undone, so on a terminal it shows the totals and warnings, and asks first. All of a lake's
    statements must use the same zone. `--preview` also works for the current month, where it shows what has changed
    since the last statement.
    """
    from jobtide.billing.closing import Closing, refusal
    from jobtide.billing.statement import TOTALS, Statement
    from jobtide.lake import rules
    from jobtide.model.forgotten import PERSON_COLUMNS

    month, zone = _checked(month), typed_zone(tz)
    settings = config_of(folder := lake_of(lake, config), config)
    if not any(folder.root.glob("*_events")):
        raise JobtideError(f"{folder.root} has no events, so there is nothing to close")
    if any(rate.match.keys() & PERSON_COLUMNS for rate in settings.rate):
        rules.check(folder, settings.pseudonym_key)  # without the key, a login would fit no job
    evidence = partial(gather, folder, config, offline)
    centres = {each.name.lower(): each.cost_centre for each in settings.account if each.cost_centre}
    closing = Closing(
        folder, month, zone, settings.tariff, settings.accounts, reprice, evidence, accept_findings, centres
    )
    if preview:
        with _previewed(closing) as statement:
            _print_lines(statement, output)
            _print_footer(statement)
        return
    if not yes and sys.stdin.isatty() and sys.stdout.isatty():
        with _previewed(closing) as statement:
            if statement.header.accepted and not accept_findings:
                raise JobtideError(refusal(month, zone, statement.header.accepted))
            print_figures(TOTALS, statement.totals(), Output.table)
            _print_footer(statement)
        if not typer.confirm(f"Close {month}? This cannot be undone", err=True):
            raise JobtideError("nothing is closed; --yes skips the question")
    closing.close(datetime.now(UTC))
    statement = Statement(folder, month)
    print_figures(TOTALS, statement.totals(), output)
    _print_footer(statement)


@app.command()
def show(
    month: Month,
    account: Accounts = None,
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B", help="Add the lines up by account, user, kind, period, cluster, partition or rate."
        ),
    ] = None,
    pages: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write one HTML page for each account here.")
    ] = None,
    lake: LakeOption = None,
    config: OptionalConfig = None,
    output: FormOption = Form.table,
) -> None:
    """Print the lines of a closed month.

    `--account` includes the accounts that were below it at the close.

    `--output html` gives one document, in which each account starts a new printed page. That opens with its number, its
    cost centre, and totals by user and by rate. If `--account` names one with others below it, such as a faculty, a
    further page adds them up. The files of `--pages`, and a new folder, are closed to other users.
    """
    from jobtide.billing.statement import Statement

    statement = Statement(folder := lake_of(lake, config), _checked(month), names(account))
    if by and (pages or output is Form.html):
        raise UsageError("--by is not for HTML, which opens with the totals by user and by rate")
    if by:
        print_figures(*statement.grouped(",".join(by)), Output(output))
    elif pages:
        _write_pages(statement, pages, folder)
    elif output is Form.html:
        sys.stdout.writelines(statement.html(chain(statement.combined_pages(), statement.pages())))
    else:
        _print_lines(statement, Output(output))
    if account and not statement.totals():
        print_notes([f"the statement has no line for {', '.join(names(account))}, or for an account below it"])
    _print_footer(statement)


@app.command("list")
def list_closed(lake: LakeOption = None, config: OptionalConfig = None, output: OutputOption = Output.table) -> None:
    """List the closed months."""
    from jobtide.billing.statement import Statement
    from jobtide.lake import statements

    folder, columns = lake_of(lake, config), ["month", "tz", "closed_at", "currency"]
    closed = (Statement(folder, month) for month in statements.months(folder))
    rows = [{name: getattr(each.header, name) for name in columns} | {"charge": each.total()} for each in closed]
    print_figures([*columns, "charge"], rows, output)
    print_notes(problem for _, problem in statements.faults(folder))


@contextmanager
def _previewed(closing: "Closing") -> Iterator["Statement"]:
    from jobtide.billing.statement import Statement

    with tempfile.TemporaryDirectory() as scratch:
        (draft := Lake(Path(scratch))).create()
        closing.preview(draft)
        yield Statement(draft, closing.month)


def _checked(month: str) -> str:
    if not (found := re.fullmatch(r"((?:19|2\d)\d\d)[-/](0?[1-9]|1[0-2])", month.strip(), re.ASCII)):
        raise UsageError(f"expected a month such as 2026-11, not {month[:40]!r}")
    return f"{found[1]}-{found[2]:0>2}"


def _print_lines(statement: "Statement", output: Output) -> None:
    from jobtide.billing.statement import COLUMNS

    if output is Output.table:
        print_figures(_IN_A_TABLE, statement.lines(), output)
    else:
        print_rows(COLUMNS, statement.lines(), output)


def _write_pages(statement: "Statement", folder: Path, lake: Lake) -> None:
    modes.make_folder(folder, like=lake.root)
    written = 0
    for page in chain(statement.combined_pages(), statement.pages()):
        name = statement.header.month + (f"-{quote(page['account'], safe='')}" if page["account"] is not None else "")
        modes.make_file(path := folder / f"{name}{'+below' * ('parts' in page)}.html", like=lake.root)
        path.write_text("".join(statement.html([page])), encoding="utf-8")
        written += 1
    print_notes([f"{counted(written, 'page')} in {folder}"])


def _print_footer(statement: "Statement") -> None:
    from jobtide.billing.audit.auditor import describe

    header = statement.header
    opening = "accepted finding of the audit" if header.closed_at else "finding of the audit"
    print_notes(f"{opening}: {describe(each)}" for each in header.accepted)
    print_notes([*header.warnings, f"total for {header.month}: {statement.total():f} {header.currency or ''}".strip()])
