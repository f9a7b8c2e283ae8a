"""Fetches the URLs of one source over HTTP."""

import re
import ssl
from dataclasses import dataclass
from pathlib import Path

import aiohttp
from yarl import URL

from jobtide_connectors.errors import HttpError, JobtideError
from jobtide_connectors.poll import Authorise
from jobtide_connectors.replies import read_limited, within
from jobtide_connectors.secret import Secret

_ASSIGNMENT = re.compile(r"^[A-Z_]+=(?=[^=])")  # some commands print a token as `NAME=TOKEN`


@dataclass(frozen=True)
class Client:
    token: Secret
    ca_file: Path | None
    timeout: float

    async def __call__(self, url: str, authorise: Authorise | None = None) -> bytes:
        headers = (authorise or _bearer)(_ASSIGNMENT.sub("", self.token.read())) if self.token else {}
        try:
            async with (
                within(self.timeout),
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()) as session,
                # A redirect would carry the token to an address that nobody configured.
                session.get(_address(url), headers=headers, ssl=self._tls(), allow_redirects=False) as reply,
            ):
                body = await read_limited(reply.content.read)
        except OSError as error:
            raise JobtideError(f"cannot fetch the URL: {error}") from None
        except (aiohttp.ClientError, ValueError) as error:
            # The messages of these errors quote the URL or a header, and either may hold a secret.
            raise JobtideError(f"cannot fetch the URL: {type(error).__name__}") from None
        if reply.status != 200:
            raise HttpError(reply.status, body)
        return body

    def _tls(self) -> ssl.SSLContext | bool:
        return ssl.create_default_context(cafile=self.ca_file) if self.ca_file else True


def _bearer(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"}


def _address(url: str) -> URL:
    """A URL with escapes is sent unchanged, because aiohttp would decode `%2C` and some servers refuse a comma."""
    return URL(url, encoded="%" in url and url.isascii() and " " not in url)
