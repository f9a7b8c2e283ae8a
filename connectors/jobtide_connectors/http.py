"""Fetches the URLs of one source over HTTP."""

import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
from yarl import URL

from jobtide_connectors.errors import HttpError, JobtideError
from jobtide_connectors.poll import Authorise
from jobtide_connectors.replies import read_limited, within
from jobtide_connectors.secret import Secret

_ASSIGNMENT = re.compile(r"^[A-Z_]+=(?=[^=])")  # some commands print a token as `NAME=TOKEN`
_HEADER = re.compile(r"\ufeff?\s*([A-Za-z0-9_.-]+)\s*:(.*)")


@dataclass(frozen=True)
class Client:
    token: Secret
    ca_file: Path | None
    timeout: float
    headers: Secret = field(default_factory=Secret)  # lines such as `X-Scope-OrgID: hpc`

    async def __call__(self, url: str, authorise: Authorise | None = None) -> bytes:
        headers = (authorise or _bearer)(_ASSIGNMENT.sub("", self.token.read())) if self.token else {}
        headers = self._own_headers() | dict(headers)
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

    def _own_headers(self) -> dict[str, str]:
        headers = {}
        for number, line in enumerate(self.headers.read().splitlines() if self.headers else (), 1):
            if found := _HEADER.fullmatch(line):
                headers[found[1]] = found[2].strip()
            elif line.strip() and not line.startswith("#"):  # it is not quoted, since it may be a secret
                raise JobtideError(f"line {number} of {self.headers.file} is not a header, such as `Name: value`")
        return headers

    def _tls(self) -> ssl.SSLContext | bool:
        return ssl.create_default_context(cafile=self.ca_file) if self.ca_file else True


def _bearer(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"}


def _address(url: str) -> URL:
    """A URL with escapes is sent unchanged, because aiohttp would decode `%2C` and some servers refuse a comma."""
    return URL(url, encoded="%" in url and url.isascii() and " " not in url)
