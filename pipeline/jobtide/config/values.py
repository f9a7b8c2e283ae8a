"""Parsers for config and command-line values. Each raises a ValueError that names the accepted form."""

from zoneinfo import available_timezones

from jobtide.schedulers.registry import FORMATS


def zone_name(value: str) -> str:
    if found := next((key for key in available_timezones() if key.lower() == value.lower()), None):
        return found
    raise ValueError(f"unknown time zone {value!r}: expected a name such as Europe/Paris or UTC")


def format_name(value: str) -> str:
    if value.lower() not in FORMATS:
        raise ValueError(f"unknown format {value!r}: choose from {', '.join(FORMATS)}")
    return value.lower()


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
