"""Takes forgotten people out of the state of the roles. Whoever holds a role's lock does that when it starts."""

import asyncio
import os
import signal
from typing import Any

import msgspec

from jobtide.alerts.state import State
from jobtide.core.cluster import Ports
from jobtide.core.processor import Processor
from jobtide.erasure import lake_files as erasure
from jobtide.erasure import row_erasure
from jobtide.lake import commits, forgotten
from jobtide.lake.forgotten import FORGOTTEN
from jobtide.lake.layout import Lake
from jobtide.lake.writer import LakeWriter
from jobtide.model.forgotten import Forgotten
from jobtide.runtime.alerting.outbox import Outbox
from jobtide.runtime.pipeline import STATE


def erase_from_ledger(writer: LakeWriter) -> None:
    if writer.number(FORGOTTEN) >= len(writer.forgotten):
        return
    state: dict[str, bytes | None] = {}
    if checkpoints := writer.saved_like(STATE):
        (processor := Processor(*checkpoints.values(), ports=Ports(shelf=writer.shelf))).forget(writer.forgotten)
        state = dict.fromkeys(checkpoints) | {STATE: processor.save()}
    for rows in writer.tables.parts():
        if len(theirs := rows.filter(row_erasure.mentioning(rows, "jobs", writer.forgotten))):
            writer.tables.add(row_erasure.without(theirs, "jobs", writer.forgotten, {}))
    writer.tables.stage()
    writer.restore_tables()  # reading the tables may have shown damage
    writer.commit(**state)
    commits.drop_replaced(writer.lake)
    writer.lake.scratch("history")
    writer.compact_ledger()
    writer.commit(**{FORGOTTEN: len(writer.forgotten)})


def erase_from_alerts(lake: Lake, outbox: Outbox) -> None:
    if int(outbox.saved(FORGOTTEN) or 0) >= len(people := forgotten.read(lake)):
        return
    names, state = erasure.job_names(lake, people), {}
    if saved := outbox.saved("engine"):
        state["engine"] = _engine_without(State.unpack(saved), people).pack()
    if saved := outbox.saved("idle_gpus"):
        idle = {key: _fields_without(row, people) for key, row in msgspec.msgpack.decode(saved).items()}
        state["idle_gpus"] = msgspec.msgpack.encode(idle)
    outbox.commit(state)
    for silence in outbox.silences():
        silence.reason = people.in_text(silence.reason)
        for name in silence.patterns.keys() & {"user_name", "subject"}:
            silence.patterns[name] = people.in_values(silence.patterns[name])
        outbox.add_silence(silence)
    outbox.rewrite_alerts(lambda alert: row_erasure.in_row(alert, people, names))
    outbox.commit({FORGOTTEN: b"%d" % len(people)})


async def reload_when_someone_is_forgotten(lake: Lake, known: bytes) -> None:
    while known == forgotten.version(lake):
        await asyncio.sleep(1)
    os.kill(os.getpid(), signal.SIGHUP)


def _engine_without(state: State, people: Forgotten) -> State:
    """A key holds the rule and the cluster, and then the values that the rule groups by."""

    def key_without(key: str) -> str:
        parts = key.split("\x1f")
        return "\x1f".join([*parts[:2], *(people.name(part) or part for part in parts[2:])])

    watches, state.watches = state.watches, {}
    for key, watch in watches.items():
        hits = [*watch.hits, *filter(None, [watch.unnamed])]
        subject, watch.subject = watch.subject, _fields_without(watch.subject, people)
        watch.silenced = watch.silenced and _fields_without(watch.silenced, people)
        watch.merge_key = key_without(watch.merge_key)
        for hit in hits:
            hit.fields = _fields_without(hit.fields, people)
        state.watches[key if subject == watch.subject else key_without(key)] = watch
    for incident in state.incidents.values():
        incident.merge_key = key_without(incident.merge_key)
        if (users := people.in_values(incident.users)) != incident.users:
            for name in filter(None, [incident.latest.get("name"), *incident.every.pop("name", ())]):
                incident.summary = row_erasure.without_job_name(incident.summary, name)
            incident.users, incident.summary = users, people.in_text(incident.summary)
            incident.subjects = people.in_values(incident.subjects)
        incident.latest, incident.every = (_fields_without(each, people) for each in (incident.latest, incident.every))
    return state


def _fields_without(fields: dict[str, Any], people: Forgotten) -> dict[str, Any]:
    named = {name: fields[name] for name in fields.keys() & {"user_name", "owner", "ended_by", "subject", "text"}}
    hidden = fields | people.in_values(named)
    if isinstance(fields.get("ended_by"), str):
        hidden["ended_by"] = people.canceller(fields["ended_by"])
    is_theirs = hidden.get("user_name") != fields.get("user_name")
    return {name: value for name, value in hidden.items() if not (is_theirs and name == "name")}
