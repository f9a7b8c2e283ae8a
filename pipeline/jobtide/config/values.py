"""Parsers for config and command-line values. Each raises a ValueError that names the accepted form."""

import re
from functools import cache
from zoneinfo import available_timezones


@cache  # listing them walks hundreds of files
def _zones() -> dict[str, str]:
    return {key.lower(): key for key in available_timezones()}


def zone_name(value: str) -> str:
    if found := _zones().get(value.lower()):
        return found
    raise ValueError(f"unknown time zone {value!r}: expected a name such as Europe/Paris or UTC")


def base_url(value: str) -> str:
    if not re.fullmatch(r"https?://[^?#\s]+", value):
        raise ValueError('expected the server\'s base URL, such as "http://127.0.0.1:9090"')
    return value


def resource_name(value: str) -> str:
    if not re.fullmatch(r"[\w.-]{1,100}(/slot|/job|/host)?", value.strip(), re.IGNORECASE):
        raise ValueError("expected the name of a resource and what it counts for: ngpus/slot, ngpus/job or ngpus/host")
    return value.strip().lower()


def listen_address(value: str) -> str:
    host, _, port = value.rpartition(":")
    if not (port.isdecimal() and len(port) < 6 and 0 < int(port) < 1 << 16):
        raise ValueError('expected a port, or an address such as "127.0.0.1:9464"')
    return f"{host or '127.0.0.1'}:{port}"


def local_zone() -> str:
    import tzlocal

    try:
        return zone_name(tzlocal.get_localzone_name() or "UTC")
    except (LookupError, ValueError):
        return "UTC"


def folder_mode(value: object) -> int:
    """Takes only text, because TOML's 750 and 0o750 are different numbers that look alike."""
    if not (isinstance(value, str) and re.fullmatch(r"(0o?)?7[0-7]{2}", value)):
        raise ValueError('must be octal digits in quotes, such as "0750", that give the owner full access')
    return int(value, 8)
