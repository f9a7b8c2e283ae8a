"""Fetches a URL."""

import ssl
from collections.abc import Mapping
from pathlib import Path

import aiohttp

from jobtide_connectors.errors import JobtideError
from jobtide_connectors.poll import read_limited
from jobtide_connectors.secret import Secret


async def fetch_url(url: str, token: Secret, ca_file: Path | None, placeholders: Mapping[str, str]) -> bytes:
    for name, value in placeholders.items():
        url = url.replace(name, value)
    # `scontrol token` prints its token as an assignment.
    headers = {"Authorization": f"Bearer {token.read().removeprefix('SLURM_JWT=')}"} if token else {}
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()) as session,
            # A redirect would carry the token to an address that nobody configured.
            session.get(url, headers=headers, ssl=_trust(ca_file), allow_redirects=False) as reply,
        ):
            if reply.status != 200:
                raise JobtideError(f"the server answered with HTTP status {reply.status}")
            return await read_limited(reply.content.read)
    except OSError as error:
        raise JobtideError(f"cannot fetch the URL: {error}") from None
    except (aiohttp.ClientError, ValueError) as error:
        # These quote the URL or a header, and either may hold a secret.
        raise JobtideError(f"cannot fetch the URL: {type(error).__name__}") from None


def _trust(ca_file: Path | None) -> ssl.SSLContext | bool:
    return ssl.create_default_context(cafile=ca_file) if ca_file else True
