"""`jobtide serve`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from jobtide.cli.options import LakeOption, OptionalConfig, config_of, lake_of
from jobtide_connectors.errors import JobtideError, UsageError

TOKEN_VARIABLE = "JOBTIDE_TOKEN"


def serve(
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 picks a free port.")] = 8750,
    token_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help=f"The token; else ${TOKEN_VARIABLE}, or a new one.")
    ] = None,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Another host name that browsers may use for the page.")
    ] = None,
    lake: LakeOption = None,
    config: OptionalConfig = None,
) -> None:
    """Show the lake as a web page. It updates as new events arrive."""
    from jobtide.web.access import Access
    from jobtide.web.server import run
    from jobtide_connectors.secret import Secret

    secret = Secret(token_file, TOKEN_VARIABLE if TOKEN_VARIABLE in os.environ else None)
    try:
        token = secret.read() if secret else None
    except JobtideError as error:
        raise UsageError(str(error)) from None
    host = host.strip("[]") or "0.0.0.0"
    settings = config_of(lake_of(lake, config), config)
    names = [*(allow_host or []), *settings.page.hosts]
    run(settings, host, port, Access(host, names, token, has_proxy=bool(settings.page.proxy)))
