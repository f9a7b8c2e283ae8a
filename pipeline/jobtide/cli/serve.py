"""`jobtide serve`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from jobtide.cli.options import LakeOption, OptionalConfig, config_of, lake_of
from jobtide_connectors.errors import JobtideError, UsageError

TOKEN_VARIABLE = "JOBTIDE_TOKEN"


def serve(
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Needs a token unless it is loopback.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free port.")] = 8750,
    token_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help=f"Require the token in this file; else ${TOKEN_VARIABLE}.")
    ] = None,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Another host name that browsers may use for the page.")
    ] = None,
    lake: LakeOption = None,
    config: OptionalConfig = None,
) -> None:
    """Show the lake as a web page. It updates as new events arrive."""
    from jobtide.web.access import Access, is_loopback
    from jobtide.web.server import run
    from jobtide_connectors.secret import Secret

    secret = Secret(token_file, TOKEN_VARIABLE if TOKEN_VARIABLE in os.environ else None)
    try:
        token = secret.read() if secret else None
    except JobtideError as error:
        raise UsageError(str(error)) from None
    host = host.strip("[]") or "0.0.0.0"
    settings = config_of(lake_of(lake, config), config)
    if token is None and not is_loopback(host) and not settings.page.proxy:
        raise UsageError(f"listening on {host} needs a token: give --token-file, or set {TOKEN_VARIABLE}")
    run(settings, host, port, Access(host, [*(allow_host or []), *settings.page.hosts], token))
