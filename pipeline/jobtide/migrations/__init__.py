"""Reads what older releases stored. No other code knows an old form.

It works on plain lists and dictionaries, because today's types may change again.
"""

import shutil
from math import inf
from pathlib import Path
from typing import Any

import zstandard
from msgspec.msgpack import decode, encode

# Lakes of format 1 have only events. These views give their `jobs`, as the releases that wrote them did.
JOBS_FROM_EVENTS = Path(__file__).with_name("views")
_ENDED = {"COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL", "PREEMPTED", "BOOT_FAIL", "DEADLINE"}
_ENDED |= {"OUT_OF_MEMORY", "REQUEUED", "RESIZING", "UNKNOWN"}


def alert_state(data: bytes) -> bytes:
    """From version 1."""
    state = decode(data)
    state["enrichment"] = state.pop("surroundings", {})
    return encode(state | {"version": 2})


def checkpoint(data: bytes) -> bytes:
    """From version 1, whose trackers hold their tables, or from 2, which has them in pieces."""
    state = decode(data)
    for cluster in state["clusters"].values():
        jobs = cluster["trackers"]["jobs"]
        memory = jobs.pop("memory")
        jobs["store"] = {"jobs": _entries(memory["jobs"]) | _entries(memory["raw_ids"])}
        for queue in jobs["queues"].values():
            while queue:
                queue["fingerprints"] = queue.pop("marks")
                queue = queue["late"]
        cluster["pieces"] = [_piece(*piece) for piece in cluster.get("pieces", ())]
    return encode(state)


def lake_folder(root: Path) -> list[Path]:
    """From lake format 1. Returns the folder of drafts that an interrupted erasure has left to be committed, if any."""
    for outdated in ("summary", "state/rewriting", "state/trash"):
        shutil.rmtree(root / outdated, ignore_errors=True)
    return list(root.glob("state/rewritten"))


def manifest_entries(entries: dict[str, Any], root: Path) -> dict[str, Any]:
    """From lake format 1, which noted an unfinished merge or replacement in the entries themselves."""
    for name, entry in list(entries.items()):
        size = (root / name).stat().st_size if (root / name).exists() else None
        if replaced := entry.pop("replaces", None):
            for outdated in [name] if size is None else replaced:
                entries.pop(outdated, None)
        elif becomes := entry.pop("becomes", None):
            if size == becomes["size"]:
                entries[name] = becomes
            elif not entry["size"]:
                del entries[name]
    return entries


def _piece(table: str, replaces: bool, packed: bytes) -> list[Any]:
    if table not in ("jobs/jobs", "jobs/raw_ids"):
        return [table.replace("jobs/marks/", "jobs/fingerprints/", 1), replaces, packed]
    # The two tables are one now. A display id left the first when it entered the second, which comes later.
    entries = {name: entry for name, entry in _entries(decode(zstandard.decompress(packed))).items() if entry}
    return ["jobs/jobs", replaces and table == "jobs/jobs", zstandard.compress(encode(entries), 1)]


def _entries(old: dict[str, Any]) -> dict[str, Any]:
    return {name: entry and _entry(entry) for name, entry in old.items()}


def _entry(old: Any) -> list[Any]:
    if isinstance(old, str):
        return [inf, inf, encode(old)]
    seen_at, _, packed = old
    attempts = decode(zstandard.decompress(packed) if packed.startswith(zstandard.FRAME_HEADER) else packed)
    return [seen_at if attempts[-1][16] in _ENDED else inf, inf, encode(list(map(_attempt, attempts)))]


def _attempt(old: list[Any]) -> list[Any]:
    """Fields 20 to 24 came with version 2."""
    ended_by, _, has_all_columns, notices, former_key = old[20:] + [None, 0, False, (), None][len(old) - 20 :]
    reports = [report[:15] + report[16:] for report in old[8]]
    counts = [count for report in reports if (count := report[3][3]) is not None]
    number, queued_at, version, sources = max(counts, default=old[7]), None, 0, ()
    published = [*old[16:18], version, sources, *old[18:20], ended_by, notices, [former_key] if former_key else []]
    return [*old[:7], number, queued_at, reports, *old[9:16], *published, None, not has_all_columns]
