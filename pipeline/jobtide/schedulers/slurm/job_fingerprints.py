"""A hash of what matters in a job's record, so that one in which nothing has happened need not be parsed.

Only a record that is laid out as expected has anything masked, and only by position.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress, repeat
from operator import not_
from typing import Any

from xxhash import xxh3_64_intdigest

# The groups are what is kept. A running job's clock and priority tick; a waiting job's forecasts move as well.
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
_NOTHING_MASKED = b"\0" * (_KEPT[0].groups - 1)


def compare(records: Sequence[Any], listed: Mapping[str, int]) -> tuple[dict[int, int], set[str]]:
    """The marks of the records that are not in `listed`, by place; and the listed jobs that have changed or gone.

    No Python runs for each record, here or in `_marks`: this is most of what a steady poll costs.
    """
    present = set(fingerprints := _fingerprints(records))
    stale = set(compress(listed, map(not_, map(present.__contains__, listed.values()))))
    present.difference_update(listed.values())
    return dict(compress(enumerate(fingerprints), map(present.__contains__, fingerprints))), stale


def _fingerprints(records: Sequence[Any]) -> list[int]:
    """Of bytes, or of views of them."""
    kept = _KEPT[bool(records) and b"\n   UserId=" in bytes(records[0])]
    matches: Iterator[Any] = map(kept.match, records)
    return list(map(xxh3_64_intdigest, map(b"\0".join, map(re.Match.groups, matches, repeat(b"")))))


def vetted(fingerprint: int, record: bytes) -> int:
    """The mark to remember. Where a name may have imitated the layout, it is that of the whole record."""
    return fingerprint if record.count(b"UserId=") == 1 else xxh3_64_intdigest(_NOTHING_MASKED + record)
