"""Tokens for Kafka's OAUTHBEARER login. A client asks for one whenever it opens a connection."""

import logging
import ssl
import time
from base64 import b64encode
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus

import aiohttp
from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaConnectionError

from jobtide_connectors.errors import JobtideError
from jobtide_connectors.secret import Secret

TIMEOUT = 10  # seconds


class StoredToken(AbstractTokenProvider):  # type: ignore[misc]
    """A token that something else keeps fresh."""

    def __init__(self, secret: Secret) -> None:
        self._secret = secret
        secret.read()

    async def token(self) -> str:
        try:
            return self._secret.read()
        except JobtideError as error:
            raise _refusal(str(error)) from error


class ClientCredentials(AbstractTokenProvider):  # type: ignore[misc]
    """Asks an OAuth 2 server for tokens, and reuses each for half of its life."""

    def __init__(self, url: str, client: str, secret: Secret, scope: str | None, ca_file: Path | None) -> None:
        self._url, self._client, self._secret = url, client, secret
        self._form = {"grant_type": "client_credentials"} | ({"scope": scope} if scope else {})
        self._tls = ssl.create_default_context()
        if ca_file:
            self._tls.load_verify_locations(ca_file)
        self._token, self._renew_at = "", 0.0

    async def token(self) -> str:
        if time.monotonic() >= self._renew_at:
            try:
                reply = await self._request()
                self._token = str(reply["access_token"])
                self._renew_at = time.monotonic() + float(reply.get("expires_in", 0)) / 2
            except (aiohttp.ClientError, JobtideError, OSError, KeyError, TypeError, ValueError) as error:
                why = (
                    f"status {error.status}" if isinstance(error, aiohttp.ClientResponseError) else type(error).__name__
                )
                raise _refusal(f"{self._url} gave no token ({why})") from None
        return self._token

    async def _request(self) -> dict[str, Any]:
        login = b64encode(f"{quote_plus(self._client)}:{quote_plus(self._secret.read())}".encode()).decode()
        headers = {"Authorization": f"Basic {login}"}
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(TIMEOUT), raise_for_status=True) as session,
            session.post(self._url, data=self._form, headers=headers, ssl=self._tls, allow_redirects=False) as reply,
        ):
            return dict(await reply.json())


def _refusal(message: str) -> Exception:
    """The clients try again only after an error of their own kind, and do not pass its message on."""
    logging.getLogger("jobtide").warning("%s", message)
    error: Exception = KafkaConnectionError(message)
    return error
