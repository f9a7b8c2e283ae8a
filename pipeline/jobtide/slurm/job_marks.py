"""A hash of what matters in a job's record, so that one in which nothing has happened need not be parsed.

Only a record that is laid out as expected has anything masked, and only by position. A name that imitates this
layout makes `read_job` refuse the record, so masking cannot hide a change.
"""

import re

from xxhash import xxh3_64_intdigest

# The groups are what is kept. A running job's clock and priority tick; a waiting job's forecasts move as well.
_LINES = re.compile(
    rb"(.*+\n   UserId=[^\s(]*+\(\d++[^\n=()]*+\) GroupId=[^\n=]*+=N/A\n)   Priority=\d++( Nice=\S++ Account=.*+\n"
    rb"   JobState=(?:RUNNING|(PENDING)) Reason=\S++ Dependency=\S++\n   Requeue=\d Restarts=\d++ BatchFlag=.*+\n"
    rb"(?:   Derived.*+\n)?)   RunTime=\S++(.*+\n   SubmitTime=\S++)"
    rb"(?(3).*+\n(?:   [A-OQ-Z].*+\n|   Preempt.*+\n)*+(   Partition=.*+\n.*+\n   NodeList=\S*+)"
    rb"(?: SchedNodeList=\S++)?)"
)
_ONE_LINE = re.compile(
    rb"([^=]*+=(?:\S++ (?!UserId=))*+\S*+ UserId=[^\s(]*+\(\d++\) GroupId=\S++ MCS_label=N/A) Priority=\d++"
    rb"( Nice=\S++ Account=\S++ QOS=\S++ JobState=(?:RUNNING|(PENDING)) Reason=\S++ Dependency=\S++"
    rb" Requeue=\d Restarts=\d++ BatchFlag=\S++ \S++ \S++(?: Derived\S++)?) RunTime=\S++( \S++ \S++ SubmitTime=\S++)"
    rb"(?(3)(?: (?!Partition=)\S++)*+( Partition=\S++ \S++ \S++ \S++ NodeList=\S*+)(?: SchedNodeList=\S++)?)"
)


def marks(records: list[bytes]) -> list[int]:
    steady = _LINES if records and b"\n   UserId=" in records[0] else _ONE_LINE
    return [
        xxh3_64_intdigest(b"\0".join(match.groups(b"")) + record[match.end() :] if match else record)
        for record, match in zip(records, map(steady.match, records), strict=True)
    ]
