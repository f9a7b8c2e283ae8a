"""Values that people type, in the config and on the command line. Each raises ValueError with the accepted form."""

import re
from zoneinfo import available_timezones

from jobtide.registry import FORMATS

_SPELLINGS = {0.001: "ms", 1: "s sec secs second seconds", 60: "m min mins minute minutes", 3600: "h hr hrs hour hours"}
_SPELLINGS |= {86400: "d day days", 7 * 86400: "w week weeks", 365 * 86400: "y year years"}
_UNITS = {unit: size for size, units in _SPELLINGS.items() for unit in units.split()}
_NUMBER = r"\d+(?:\.\d+)?"


def seconds(value: object) -> float:
    text = str(value).strip().lower()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if not re.fullmatch(rf"(?:{_NUMBER} ?(?:{'|'.join(_UNITS)}) ?)+", text):
        raise ValueError('expected a duration such as "30s", "5m", "1h30m" or "90d"')
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(rf"({_NUMBER}) ?([a-z]+)", text))


def zone_name(value: str) -> str:
    if found := next((key for key in available_timezones() if key.lower() == value.lower()), None):
        return found
    raise ValueError(f"unknown time zone {value!r}: expected a name such as Europe/Paris or UTC")


def format_name(value: str) -> str:
    if value.lower() not in FORMATS:
        raise ValueError(f"unknown format {value!r}: known are {', '.join(FORMATS)}")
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
