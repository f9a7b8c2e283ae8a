"""Hashes the relevant parts of a job's record, so that an unchanged record does not need to be parsed.

Fields are masked only in a record that has the expected layout, and only by their position.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress, repeat
from operator import not_
from typing import Any

from xxhash import xxh3_64_intdigest

# The regex groups are hashed. Left out are the run time and priority, and also the forecasts of a pending job.
_LINES = (
    rb"(.*+\n(?:   (?!UserId=)[A-Z].*+\n)*+   UserId=.*+\n)"
    rb"   Priority=\d++( Nice=.*+\n   JobState=(?:RUNNING|(PENDING)) .*+\n   Requeue=.*+\n"
    rb"(?:   Derived.*+\n)?)   RunTime=\S++(.*+\n   SubmitTime=.*+)"
    rb"(?(3)\n(?:   [A-OQ-Z].*+\n|   Preempt.*+\n)*+(   Partition=.*+\n.*+\n   NodeList=\S*+)"
    rb"(?: SchedNodeList=\S++)?)"
)
_ONE_LINE = (
    rb"((?>.*? UserId=)[^ ]++ GroupId=[^ ]++ MCS_label=[^ ]++) Priority=\d++"
    rb"( Nice=[^ ]++ Account=[^ ]++ QOS=[^ ]++(?: WCKey=[^ ]++)? JobState=(?:RUNNING|(PENDING)) Reason=[^ ]++"
    rb"(?: FailedNode=[^ ]++)? Dependency=[^ ]++ Requeue=\d [^ ]++ [^ ]++ [^ ]++ [^ ]++(?: Derived[^ ]++)?)"
    rb" RunTime=\S++( [^ ]++ [^ ]++ SubmitTime=\S++(?: EligibleTime=\S++)?)"
    rb"(?(3)(?: (?!Partition=)[^ ]++)*+( Partition=[^ ]++ [^ ]++ [^ ]++ [^ ]++ NodeList=\S*+)(?: SchedNodeList=\S++)?)"
)
_KEPT = [re.compile(rb"(?:%b|)((?s:.*+))" % layout) for layout in (_ONE_LINE, _LINES)]
_NO_MASK = b"\0" * (_KEPT[0].groups - 1)


def compare(records: Sequence[Any], listed: Mapping[str, int]) -> tuple[dict[int, int], set[str]]:
    """Returns the fingerprints that are not in `listed`, by record index, and the listed jobs that changed or left.

    No Python code runs per record, here or in `_fingerprints`, because this is the main cost of a typical poll.
    """
    present = set(fingerprints := _fingerprints(records))
    stale = set(compress(listed, map(not_, map(present.__contains__, listed.values()))))
    present.difference_update(listed.values())
    return dict(compress(enumerate(fingerprints), map(present.__contains__, fingerprints))), stale


def _fingerprints(records: Sequence[Any]) -> list[int]:
    """Returns the fingerprint of each record. The records may be bytes or views of bytes."""
    kept = _KEPT[bool(records) and b"\n   UserId=" in bytes(records[0])]
    matches: Iterator[Any] = map(kept.match, records)
    return list(map(xxh3_64_intdigest, map(b"\0".join, map(re.Match.groups, matches, repeat(b"")))))


def vetted(fingerprint: int, record: bytes) -> int:
    """Returns the fingerprint to store. If a job name may have imitated the layout, the whole record is hashed."""
    return fingerprint if record.count(b"UserId=") == 1 else xxh3_64_intdigest(_NO_MASK + record)
