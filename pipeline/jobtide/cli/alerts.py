"""`jobtide alerts`."""

from datetime import UTC, datetime
from math import inf
from typing import Annotated

import typer

from jobtide.cli.options import (
    LakeOption,
    OptionalConfig,
    Output,
    OutputOption,
    Since,
    Until,
    Zone,
    lake_of,
    required_settings,
    settings_of,
)
from jobtide.cli.output import print_notes, print_rows
from jobtide.config.given import moment, stored_names, typed, typed_time
from jobtide_connectors import clock
from jobtide_connectors.errors import UsageError

app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Test the alert rules and routes, and silence alerts."
)


@app.command()
def test(
    config: OptionalConfig = None,
    lake: LakeOption = None,
    since: Since = None,
    until: Until = None,
    output: OutputOption = Output.table,
) -> None:
    """Try the rules on the lake's history. Prints the alerts that would have fired, and sends and stores nothing.

    Every event is treated as if it had arrived live, and silences are ignored. The column `count` is the final count of
    each incident.
    """
    from jobtide.operations.backtest import COLUMNS, backtest

    settings = settings_of(config, lake)
    span = typed("--since", moment, since) or -inf, typed("--until", moment, until) or inf
    print_rows(COLUMNS, backtest(lake_of(settings.lake, None), settings, *span), output)


@app.command()
def send(
    route: Annotated[str, typer.Argument(help="The name of a [[route]].")],
    config: OptionalConfig = None,
    user: Annotated[str | None, typer.Option(metavar="NAME", help="Whom a mail route writes to.")] = None,
) -> None:
    """Send one test notification, to check that a route works."""
    import asyncio

    from jobtide.runtime.alerting.delivery import open_channels, send_trial

    settings = required_settings(config, None)
    routes = {each.name: each for each in settings.route}
    if route.lower() not in routes:
        raise UsageError(f"{settings.file} has no route {route!r}, only: {', '.join(routes) or 'none'}")
    asyncio.run(send_trial(open_channels(settings, [routes[route.lower()]])[0], user))
    typer.echo(f"Route {route} accepted the test notification.", err=True)


@app.command()
def digest(
    user: Annotated[str | None, typer.Option(metavar="NAME", help="Only the mail to this login or address.")] = None,
    at: Annotated[str | None, typer.Option(metavar="TIME", help="As it would be sent then; else now.")] = None,
    config: OptionalConfig = None,
) -> None:
    """Print the mails of each [[digest]] for the last period. It sends nothing."""
    from jobtide.runtime.alerting.digests import last_period, mails

    if not (settings := required_settings(config, None)).digest:
        raise UsageError(f"{settings.file} has no [[digest]]")
    now, wanted = typed_time("--at", at, None) or datetime.now(UTC), {user, *stored_names([user or ""], None, config)}
    found = (mail for each in settings.digest for mail in mails(settings, each, last_period(settings, each, now)))
    for mail in (shown := [each for each in found if not user or (each["owner"] or each["address"]) in wanted]):
        print(f"To: {mail['owner'] or mail['address']}\nSubject: {mail['summary']}\n\n{mail['subject']}\n")
    print_notes([] if shown else ["no mail, as no recipient's reports have any rows for that period"])


@app.command()
def silence(
    rule: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only alerts of these rules.")] = None,
    match: Annotated[
        list[str] | None, typer.Option(metavar="FIELD=PATTERN", help="Such as node='gpu[01-08]' or cluster=lab.")
    ] = None,
    length: Annotated[str | None, typer.Option("--for", metavar="DURATION", help="Such as 4h.")] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="When it begins; by default now.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="When it ends.")] = None,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Shown by --list.")] = "",
    show: Annotated[bool, typer.Option("--list", help="List the active and planned silences.")] = False,
    remove: Annotated[str | None, typer.Option(metavar="ID", help="End this silence.")] = None,
    tz: Zone = None,
    config: OptionalConfig = None,
    lake: LakeOption = None,
    output: OutputOption = Output.table,
) -> None:
    """Hold alerts back for a time. They are recorded, and those that are still open afterwards are sent then.

    `--rule` and `--match` may be repeated, and with neither, everything is silenced. Every field that you name must
    match one of its values, which are shell patterns separated by commas, or for nodes a host list. The fields are
    `cluster`, `severity`, `subject`, `node`, `partition`, `user_name`, `account`, `source`, `display_id`, and those
    that a rule groups by or shows. `node` also matches any node of a job. With pseudonyms, a login in `--match` is
    stored and shown as its pseudonym, also where `--reason` repeats it.

    Silences are stored in the lake's `state/`, so run this on the alert role's host, as its user. No reload is needed.
    """
    from jobtide.alerts.silence import COLUMNS
    from jobtide.lake import rules
    from jobtide.lake.layout import Lake
    from jobtide.model.forgotten import is_pseudonym
    from jobtide.operations import silences
    from jobtide.parsing.user_times import seconds

    settings = settings_of(config, lake)
    if not (settings.file or settings.lake.is_dir()):
        raise UsageError(f"there is no lake at {settings.lake}: give the --config or --lake that `jobtide run` uses")
    if sum(map(bool, (show, remove, rule or match or length or since or until or reason))) != 1:
        raise UsageError("give either --list, or --remove ID, or a new silence with --for or --until")
    if remove:
        silences.remove(settings, remove)
        return typer.echo(f"Silence {remove} is removed.", err=True)
    if show:
        return print_rows(COLUMNS, [each.as_row(clock.now()) for each in silences.current(settings)], output)
    if bool(length) == bool(until):
        raise UsageError("give either --for or --until")
    conditions = (each.partition("=") for each in match or ())
    if any(field.strip() == "user_name" and not is_pseudonym(name.strip()) for field, _, name in conditions):
        rules.check(Lake(settings.lake), settings.pseudonym_key)  # the login would be stored, and never match
    begins, ends = typed_time("--since", since, tz), typed_time("--until", until, tz)
    start = begins.timestamp() if begins else clock.now()
    end = ends.timestamp() if ends else start + (typed("--for", seconds, length) or 0)
    added = silences.add(settings, rule or [], match or [], (start, end), reason)
    return print_rows(COLUMNS, [added.as_row(clock.now())], output)
