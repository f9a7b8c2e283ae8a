"""The output of a connector: the captured bytes, and where and when they were captured."""

import os
from typing import Literal

import msgspec

from jobtide_connectors.errors import UsageError

MIB = 1 << 20
LIMIT_SETTING = "JOBTIDE_MAX_SNAPSHOT_MIB"


def _snapshot_limit() -> int:
    text = os.environ.get(LIMIT_SETTING, "").strip() or "256"
    if not (text.isdecimal() and len(text) < 10 and int(text)):
        raise UsageError(f"{LIMIT_SETTING} is {text[:40]!r}: use a whole number of MiB above 0, such as 1024 for 1 GiB")
    return int(text) * MIB


MAX_SNAPSHOT = _snapshot_limit()
TOO_LARGE = f"larger than the limit of {MAX_SNAPSHOT // MIB} MiB for one snapshot, which {LIMIT_SETTING} sets"

Kind = Literal[
    "snapshot",  # one complete poll or document
    "bytes",  # the next bytes of a stream, cut anywhere
    "idle",  # the stream has been quiet for a while
    "end",  # the stream will never grow again
    "failed",  # a poll that returned nothing; `note` says why
    "rejected",  # input that could not be passed on; `note` says why
    "gap",  # input was lost between `since` and `captured_at`; `note` says why
    "done",  # an ingest has passed on all that it was given
    "state",  # a cluster's state from an embedded pipeline, for a worker that has no state for it
    "recall",  # rows of a lake's table `jobs`, for a worker whose state is new to that lake
    "forget",  # `data` lists the people whom the workers must take out of their state and their events
    "undo",  # changes to a cluster's state that take an import back
    "tick",  # the connector is alive
]
Scope = Literal["queue", "partial"]


class Capture(msgspec.Struct, kw_only=True, omit_defaults=True):
    """Times are Unix seconds. The core reads no clock and no config, so everything that it needs is here."""

    kind: Kind
    cluster: str = "default"
    source: str = ""
    format: str | None = None
    scope: Scope | None = None
    tz: str | None = None  # as configured
    local_tz: str = "UTC"  # the zone of the capturing machine, used when no other is known
    has_offsets: bool = False  # set by `ingest`: the times are Unix seconds or have offsets, so no zone applies
    captured_at: float = 0  # when the poll began, or the file was last written
    timed: bool = False  # the content was true at `captured_at`, as it is for a poll
    read_at: float = 0
    next_at: float | None = None  # when the next poll is due
    more_to_come: bool = False  # another poll or file follows, which can confirm the time of this one
    since: float | None = None
    stream: str = ""  # identifies one file, even after it is renamed
    offset: int | None = None  # the offset of `data` in the stream, used to detect bytes that are sent twice
    origin: str = ""  # file name, for messages
    line: int = 1  # the line number of the first byte of `data`
    stamp: str | None = None  # the text of the `captured` line above a saved snapshot
    redated_at: float | None = None  # replaces the time in `stamp` when that time is an outlier
    heading: str = ""  # a table's header row, where `data` starts below it
    columns: str | None = None  # the names of the columns of a table that has no header row, separated by commas
    # If set, only the records that name `cluster` are read. It lists, with commas, the clusters that read the others.
    shared_with: str | None = None
    resumed: bool = False  # the rest of a snapshot whose beginning was already passed on
    digest: str | None = None  # set by `ingest`, so that a lake can recognise input that it already has
    import_id: str | None = None  # the `ingest` that it belongs to
    is_repeat: bool = False  # the lake had this digest already, so `data` is left out
    job_id: str | None = None  # the job that the content is about, if the content does not name it
    node: str | None = None  # the node of GPU samples or of log lines, or a pattern that finds it in `origin`
    gpu_resource: str | None = None  # the site's name for a GPU, and what it counts for, as in gpu/host
    only_jobs: str | None = None  # set by `reconcile`: the ids of the jobs to take from `data`, separated by spaces
    note: str = ""
    data: bytes = b""

    def replace(self, **changes: object) -> "Capture":
        return msgspec.structs.replace(self, **changes)
