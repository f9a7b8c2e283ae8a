"""Who may see the page."""

import base64
import hmac
import re
import socket
from ipaddress import IPv4Address, IPv6Address, ip_address

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+?)\.?)(?::\d{1,5})?", re.ASCII)


class Access:
    def __init__(self, listening: str, names: list[str], token: str | None) -> None:
        self._token, self._local = token, is_loopback(listening)
        own = ["localhost", listening, *([] if self._local else [socket.gethostname()])]
        self._names = {_name(name) for name in (*own, *names)} - {None}

    @property
    def has_token(self) -> bool:
        return self._token is not None

    def knows_host(self, header: str) -> bool:
        """Rejects unknown host names, to prevent DNS rebinding. The port is ignored, as a tunnel may change it."""
        name = _name(header)
        address = _address(name or "")
        return name in self._names or (address is not None and (address.is_loopback or not self._local))

    def admits(self, authorization: str) -> bool:
        """Accepts the token as a bearer token, or as the Basic password of any user, which is how browsers send it."""
        if self._token is None:
            return True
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


def _name(header: str) -> str | None:
    found = _HOST.fullmatch(header.lower())
    return (found[1] or found[2]) if found else None


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None
