"""Tracks profiled runs. A run may arrive in several files and copies: it is recorded once, and then updated."""

from typing import Any, ClassVar

import msgspec
from msgspec.structs import replace

from jobtide.changes.context import Context
from jobtide.changes.tracker import Tracker
from jobtide.model.events import Event, event_id, millis
from jobtide.model.forgotten import Forgotten
from jobtide.schedulers.enricher import Enricher
from jobtide.schedulers.maqao.folder import run_of
from jobtide.schedulers.maqao.tree import Dating, Profile, Variables, columns

REMEMBERED = 200  # profiles, and folders for which only the date has been read
RERUN = 3600  # starts that are more seconds apart than this belong to different runs, however similar


class Known(msgspec.Struct):
    key: str
    profile: Profile
    folder: str
    job_id: str | None
    revision: int = 0


class Profiles(Tracker):
    key: ClassVar = "profiles"
    follows: ClassVar = (Profile, Variables)

    known: list[Known] = []
    waiting: dict[str, Variables] = {}  # by folder
    has_forgotten: bool = False

    def observe(self, observation: Profile | Variables, context: Context) -> None:
        folder = run_of(context.origin)
        if isinstance(observation, Profile):
            self._profile(observation, folder, context)
            return
        known = next((each for each in reversed(self.known) if each.folder == folder), None)
        if known and _describes(observation, known.profile):
            self._merge(known, _dated(known.profile, observation), context)
        else:
            self.waiting[folder] = observation
            self.waiting = dict(list(self.waiting.items())[-REMEMBERED:])

    def forget(self, forgotten: Forgotten) -> None:
        self.known = [replace(each, folder=forgotten.in_path(each.folder)) for each in self.known]
        self.waiting = {forgotten.in_path(folder): each for folder, each in self.waiting.items()}

    def _profile(self, profile: Profile, folder: str, context: Context) -> None:
        if (variables := self.waiting.get(folder)) and _describes(variables, profile):
            profile = _dated(profile, self.waiting.pop(folder))
        if known := next((each for each in reversed(self.known) if _is_same_run(each.profile, profile)), None):
            known.folder = folder
            self._merge(known, profile, context)
            return
        key = f"{context.cluster}/{event_id(*_outline(profile), *sorted(_process_ids(profile)))[:16]}"
        if any(each.key == key for each in self.known):
            key += f"/{profile.started_at}"
        self.known.append(known := Known(key, profile, folder, context.job_id))
        _emit("recorded", known, context)
        if self.has_forgotten and known.job_id:
            _emit("updated", known, context)  # the lake may hold the first event already, without the job
        self.has_forgotten |= len(self.known) > REMEMBERED
        del self.known[:-REMEMBERED]

    @staticmethod
    def _merge(known: Known, other: Profile, context: Context) -> None:
        before = _columns(known)
        timed = max(known.profile, other, key=lambda profile: profile.dating)
        known.profile = replace(
            max(known.profile, other, key=_detail),
            started_at=timed.started_at,
            dating=timed.dating,
            program=known.profile.program or other.program,
            declared_processes=known.profile.declared_processes or other.declared_processes,
        )
        known.job_id = context.job_id or known.job_id
        if _columns(known) != before:
            _emit("updated", known, context)


class WorstBalance(Enricher):
    families: ClassVar = ()
    added_fields: ClassVar = {"profile": {"balance": float}}

    def enrich(self, event: Event, *, current: bool) -> dict[str, Any]:
        known = [event[name] for name in ("load_balance", "useful_load_balance") if event.get(name) is not None]
        return {"balance": min(known)} if known else {}


def _outline(profile: Profile) -> list[str]:
    """Returns the node times, which even a copy with collapsed rows shows. The page rounds them to hundredths."""
    return sorted(f"{node.name} {node.seconds:.2f}" for node in profile.nodes)


def _process_ids(profile: Profile) -> set[tuple[str, int]]:
    return {(node.name, process.id) for node, process in profile.processes}


def _is_same_run(one: Profile, other: Profile) -> bool:
    if one.started_at and other.started_at and abs(one.started_at - other.started_at) > RERUN:
        return False
    if _outline(one) != _outline(other):
        return False
    ids, other_ids = _process_ids(one), _process_ids(other)
    return ids == other_ids or (one.is_partial and ids < other_ids) or (other.is_partial and other_ids < ids)


def _detail(profile: Profile) -> tuple[int, bool, int, bool]:
    threads = profile.threads
    has_waits = any(thread.useful_seconds is not None for _, _, thread in threads)
    return len(threads), not profile.is_partial, len(profile.processes), has_waits


def _describes(variables: Variables, profile: Profile) -> bool:
    """Returns whether the variables belong to this profile. A folder may be reused for a later run."""
    same_host = not variables.hosts or any(node.name in variables.hosts for node in profile.nodes)
    if profile.dating == Dating.REPORT:
        return same_host and profile.started_at == variables.started_at
    return same_host and abs((profile.started_at or variables.started_at) - variables.started_at) <= RERUN


def _dated(profile: Profile, variables: Variables) -> Profile:
    if profile.dating > Dating.REPORT:
        return profile
    return replace(profile, started_at=variables.started_at, dating=Dating.REPORT)


def _columns(known: Known) -> dict[str, Any]:
    own = {"profile_key": known.key, "job_id": known.job_id, "started_at": millis(known.profile.started_at)}
    return own | columns(known.profile)


def _emit(change: str, known: Known, context: Context) -> None:
    known.revision += 1
    record = _columns(known)
    balance = f", load balance {record['load_balance']:.4f}" if record["load_balance"] else ""
    summary = f"{record['threads']} threads on {record['nodes'][0]}, {record['max_seconds']:.2f} s{balance}"
    context.emit(
        f"profile.{change}",
        (known.key, change) if change == "recorded" else (known.key, known.revision, record),
        known.key,
        known.profile.started_at or context.observed_at,
        f"{'partial ' * record['partial']}profile of {summary}",
        record | {"revision": known.revision},
    )
