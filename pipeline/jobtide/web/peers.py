"""Who is at the other end of a connection from this machine. Linux lists each socket with its owner."""

import os
import sys
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path

Endpoint = tuple[IPv4Address | IPv6Address, int]
FIRST_USER = 1000  # lower uids are those of root and of services
_ESTABLISHED = "01"  # in other states, the list may show root as the owner


def may_be_proxy(peer: tuple[str, int], own: tuple[str, int]) -> bool:
    """Every local user can connect from the proxy's address, so only services and the lake's own user are believed."""
    ends = (plain_address(peer[0]), peer[1]), (plain_address(own[0]), own[1])
    for table in ("tcp", "tcp6"):
        with suppress(FileNotFoundError):
            for line in Path("/proc/net", table).read_text().splitlines()[1:]:
                _, local, remote, state, _, _, _, uid, *_ = line.split()
                if local.endswith(f":{peer[1]:04X}") and (_endpoint(local), _endpoint(remote)) == ends:
                    return state == _ESTABLISHED and (int(uid) < FIRST_USER or int(uid) == os.getuid())
    return not (ends[0][0].is_loopback or ends[0][0] == ends[1][0])


def plain_address(text: str | bytes) -> IPv4Address | IPv6Address:
    address = ip_address(text.partition("%")[0] if isinstance(text, str) else text)
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


def _endpoint(text: str) -> Endpoint:
    """The address is printed as words of 32 bits."""
    digits, _, port = text.partition(":")
    words = (int(digits[start : start + 8], 16).to_bytes(4, sys.byteorder) for start in range(0, len(digits), 8))
    return plain_address(b"".join(words)), int(port, 16)
