"""Reads the waiting jobs from the newest poll in the raw archive. Only that has their priorities and estimates."""

from collections.abc import Collection
from contextlib import suppress

from jobtide.core import snapshots
from jobtide.lake import archive
from jobtide.lake.layout import Lake
from jobtide.model.observations import JobReport
from jobtide.parsing.format import PARSE_ERRORS
from jobtide_connectors.errors import JobtideError
from jobtide_connectors.wire import Message, unpack

MOST_FILES, MOST_BYTES = 50, 16 << 20  # of the archive's end, so that an answer does not take long


def waiting_jobs(lake: Lake, cluster: str, sources: Collection[str]) -> list[JobReport]:
    """Returns none if there is no such poll, or if the archive is closed to this user."""
    with suppress(OSError, JobtideError, *PARSE_ERRORS):
        if message := _newest(lake, cluster, sources):
            found = snapshots.read(unpack(message), {}).observations
            return [each for each in found if isinstance(each, JobReport) and each.state == "PENDING"]
    return []


def _newest(lake: Lake, cluster: str, sources: Collection[str]) -> Message | None:
    size, newest = 0, None
    for path in reversed(archive.files(lake)[-MOST_FILES:]):
        if newest or (size := size + path.stat().st_size) > MOST_BYTES:
            break
        for message in archive.read(path):
            about = message.headers
            is_whole = about.get("kind") == "snapshot" and about.get("scope") != "partial" and "chunk" not in about
            if is_whole and message.value and message.cluster == cluster and about.get("source") in sources:
                newest = message
    return newest
