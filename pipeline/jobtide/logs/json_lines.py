"""Finds a line's fields in a record of journalctl, rsyslog, Vector, Fluent Bit or Filebeat."""

import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from jobtide.logs.catalogue import KERNEL

SEVERITIES = ("emerg", "alert", "crit", "err", "warning", "notice", "info", "debug")
FIRST_USER = 1000  # lower uids are the system's

# Names are compared in lower case and without leading underscores, because Fluent Bit may change both.
_NAMES = {
    "message": "message msg log",
    "stamp": "realtime_timestamp timereported timestamp @timestamp date time",
    "node": "hostname host.hostname log.syslog.hostname sysloghost host fromhost host.name",
    "program": "syslog_identifier appname app-name programname ident syslogtag"
    " log.syslog.appname syslog.identifier comm",
    "pid": "pid syslog_pid procid process.pid log.syslog.procid",
    "facility": "syslog_facility facility log.syslog.facility.code syslog.facility syslogfacility-text",
    "severity": "severity priority log.syslog.severity.code syslog.priority syslogseverity-text",
    "pri": "pri log.syslog.priority",
    "transport": "transport systemd.transport",
    "uid": "uid user.id journald.uid",
    "unit": "systemd_unit systemd.unit",
    "boot_id": "boot_id journald.host.boot_id",
}
_PLACES = {name: (field, rank) for field, names in _NAMES.items() for rank, name in enumerate(names.split())}
_LEVELS = {name: level for level, name in enumerate(SEVERITIES)} | {"warn": 4, "error": 3}
_LEVELS |= {str(level): level for level in range(8)}
_OF_KERNEL = ("0", "kern", "kernel")  # the facility
_TAG = re.compile(r"(?:.*/)?([^\[:]*)(?:\[(\d{1,9})\])?")


def unproven(program: str) -> str:
    """Returns the name under which a line is kept if a user has logged it under this one."""
    return f"not-{program}"


def fields_of(line: str) -> dict[str, Any]:
    """Without a `program`, the message may be a whole line. A record that cannot be read has no fields."""
    try:
        found = _flattened(msgspec.json.decode(line, type=dict))
    except (ValueError, RecursionError):
        return {}
    if "message" not in found:
        return {}
    tag = _TAG.match(found.get("program", ""))
    assert tag
    program, pid, priority = tag[1] or None, _number(found.get("pid") or tag[2]), _priority(found)
    if transport := found.get("transport"):  # the journal knows where a line came from
        program, pid = _vouched(program, transport, found), None if transport == KERNEL else pid
    elif program == KERNEL and found.get("facility", "0") not in _OF_KERNEL:
        program = unproven(KERNEL)
    elif not program and priority is not None:
        program = KERNEL if priority < 8 else "unknown"
    fields = {name: found.get(name) for name in ("message", "node", "boot_id")}
    return fields | {"stamp": _stamp(found.get("stamp")), "program": program, "pid": pid, "priority": priority}


def _flattened(record: dict[str, Any]) -> dict[str, str]:
    """Of two names for one field, the better wins, and then the one with an underscore: only the journal sets those."""
    best: dict[str, tuple[tuple[int, bool], str]] = {}
    for name, value in _leaves(record, ""):
        if (
            (place := _place(name))
            and (text := _text(value))
            and (place[0] not in best or place[1] < best[place[0]][0])
        ):
            best[place[0]] = place[1], text
    return {field: text for field, (_, text) in best.items()}


def _leaves(record: dict[str, Any], prefix: str) -> list[tuple[str, Any]]:
    found = []
    for name, value in record.items():
        found += _leaves(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]
    return found


@lru_cache(maxsize=4096)
def _place(name: str) -> tuple[str, tuple[int, bool]] | None:
    field, rank = _PLACES.get(name.lower().lstrip("_"), ("", 0))
    is_trusted = name.startswith("_")
    # A user's record may hold any field without an underscore, such as HOSTNAME.
    return (field, (-1 if is_trusted and field != "program" else rank, not is_trusted)) if field else None


def _text(value: object) -> str | None:
    if isinstance(value, list):  # the journal gives text that is not printable as a list of bytes
        with suppress(TypeError, ValueError):
            return bytes(value).decode(errors="replace")
        return None
    return None if value in (None, "-") else str(value)


def _number(text: str | None) -> int | None:
    return int(text) if text and text.isascii() and text.isdecimal() and len(text) < 10 else None


def _priority(found: dict[str, str]) -> int | None:
    level, facility = _LEVELS.get(found.get("severity", "").lower()), found.get("facility")
    is_kernel = facility in _OF_KERNEL or (facility is None and found.get("transport") == KERNEL)
    if level is None or not (facility or "transport" in found):
        return _number(found.get("pri"))
    return level + 8 * (not is_kernel)


def _vouched(program: str | None, transport: str, found: dict[str, str]) -> str:
    if transport == KERNEL:
        return KERNEL
    is_of_user = (_number(found.get("uid")) or 0) >= FIRST_USER and found.get("unit") != f"{program}.service"
    if program == KERNEL or (is_of_user and program):
        return unproven(program)
    return program or "unknown"


def _stamp(text: str | None) -> str | None:
    """A count of milliseconds or microseconds becomes one of seconds."""
    if text and text.isdecimal() and len(text) > 10:
        return f"{text[:10]}.{text[10:]}"
    return text
