"""Who may see the page."""

import base64
import hmac
import re
import secrets
import socket
from ipaddress import IPv4Address, IPv6Address, ip_address

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+?)\.?)(?::\d{1,5})?", re.ASCII)


class Access:
    def __init__(self, listening: str, names: list[str], token: str | None, *, has_proxy: bool = False) -> None:
        """Without a token, it makes one, unless a login proxy stands in front, which could not know it."""
        self.made_token = None if token or has_proxy else secrets.token_urlsafe(24)
        self._token, self._local = token or self.made_token, is_loopback(listening)
        own = ["localhost", listening, *([] if self._local else [socket.gethostname()])]
        self._names = {_name(name) for name in (*own, *names)} - {None}

    @property
    def has_token(self) -> bool:
        return self._token is not None

    @property
    def cookie(self) -> str:
        """What a browser keeps after its login. It does not reveal the token, which may have other uses."""
        return hmac.new((self._token or "").encode(errors="replace"), b"cookie", "sha256").hexdigest()

    def is_token(self, text: str) -> bool:
        return self._token is not None and _same(text, self._token)

    def is_cookie(self, text: str) -> bool:
        return self._token is not None and _same(text, self.cookie)

    def knows_host(self, header: str) -> bool:
        """Rejects unknown host names, to prevent DNS rebinding. The port is ignored, as a tunnel may change it."""
        name = _name(header)
        address = _address(name or "")
        return name in self._names or (address is not None and (address.is_loopback or not self._local))

    def admits(self, authorization: str) -> bool:
        """Accepts the token as a bearer token, or as the Basic password of any user, which is how browsers send it."""
        if self._token is None:
            return False
        scheme, _, credentials = authorization.partition(" ")
        given = credentials.strip().encode(errors="replace")
        if scheme.lower() == "basic":
            try:
                given = base64.b64decode(given).partition(b":")[2]
            except ValueError:
                return False
        expected = self._token.encode(errors="replace")
        return scheme.lower() in ("basic", "bearer") and hmac.compare_digest(given, expected)


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host.lower() == "localhost"


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode(errors="replace"))


def _name(header: str) -> str | None:
    found = _HOST.fullmatch(header.lower())
    return (found[1] or found[2]) if found else None


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None
