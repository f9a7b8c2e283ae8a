"""What a connector hands over: bytes as captured, and the circumstances."""

import os
from typing import Literal

import msgspec

from jobtide_connectors.errors import UsageError

MIB = 1 << 20
LIMIT_SETTING = "JOBTIDE_MAX_SNAPSHOT_MIB"


def _snapshot_limit() -> int:
    text = os.environ.get(LIMIT_SETTING, "").strip() or "256"
    if not (text.isdecimal() and len(text) < 10 and int(text)):
        raise UsageError(
            f"{LIMIT_SETTING} is {text[:40]!r}: give a whole number of MiB above 0, such as 1024 for 1 GiB"
        )
    return int(text) * MIB


MAX_SNAPSHOT = _snapshot_limit()
TOO_LARGE = f"larger than the limit of {MAX_SNAPSHOT // MIB} MiB for one snapshot, which {LIMIT_SETTING} sets"

Kind = Literal[
    "snapshot",  # one whole poll or document
    "bytes",  # the next bytes of a stream, cut anywhere
    "idle",  # the stream has been quiet for a while
    "end",  # the stream will never grow again
    "failed",  # a poll that gave nothing; `note` says why
    "rejected",  # input that could not be passed on; `note` says why
    "gap",  # input was lost between `since` and `captured_at`; `note` says why
    "done",  # an ingest has passed on all that it was given
    "state",  # what an embedded pipeline knew of the cluster, for a worker that knows nothing of it
    "tick",  # the connector is alive
]
Scope = Literal["queue", "partial"]


class Capture(msgspec.Struct, kw_only=True, omit_defaults=True):
    """Times are Unix seconds. The core reads no clock and no config: all it may use is here."""

    kind: Kind
    cluster: str = "default"
    source: str = ""
    format: str | None = None
    scope: Scope | None = None
    tz: str | None = None  # as configured
    local_tz: str = "UTC"  # the capturing machine's, the last resort
    captured_at: float = 0  # when the poll began, or the file was last written
    timed: bool = False  # the content was true at `captured_at`, as it is for a poll
    read_at: float = 0
    next_at: float | None = None  # when the next poll is due
    more_to_come: bool = False  # another poll or file follows, which can bear out the time of this one
    since: float | None = None
    stream: str = ""  # one file's identity, through renames
    offset: int | None = None  # of `data` in the stream, so that bytes which are sent again can be told
    origin: str = ""  # file name, for messages
    line: int = 1  # of the first byte of `data`
    stamp: str | None = None  # the text of the `captured` line above a saved snapshot
    redated_at: float | None = None  # in place of the time in `stamp`, which is wild
    heading: str = ""  # a table's header row, where `data` starts below it
    resumed: bool = False  # the rest of a snapshot whose beginning was already passed on
    digest: str | None = None  # set by `ingest`, so that a lake knows what it was given before
    job_id: str | None = None  # the job that the content is about, where it does not say so itself
    # Set by `reconcile`: a JSON object with the only attempts to take from `data`, by run key. Each has the
    # `reported_at` and the `revision` of its best event in the lake, or zeros, and the columns that differ.
    corrections: str | None = None
    note: str = ""
    data: bytes = b""

    def replace(self, **changes: object) -> "Capture":
        return msgspec.structs.replace(self, **changes)
