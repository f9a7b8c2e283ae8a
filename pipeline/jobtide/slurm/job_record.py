"""One record of `scontrol show job`, on many lines or on one.

Nothing in it is quoted, and the name, paths and comments are the user's. So values are read by position, from the
stretch that Slurm alone writes, and a record in which that stretch appears twice is refused.
"""

import re
from itertools import repeat
from operator import itemgetter

from jobtide.reading.format import Snapshot
from jobtide.reading.observations import JobFacts, JobReport, Rank
from jobtide.slurm import job, resources, values

_FIRST_LINE = re.compile(r"JobId=(\d+)((?: \w+=\S*)*?) (?:Job)?Name=")
_OWNER = re.compile(
    r"UserId=([^\s(]*)(?:\([^\n=]{0,200}\))? GroupId=[^\n=]{0,200}?(?: MCS_label=\S*)?\s+"
    r"Priority=\d+ (?:Nice=\S+ )?Account=([^\n]{0,1024}?) QOS=(\S*)"
)
_STATE = re.compile(r"JobState=(\w+) Reason=([^\n]{0,4096}?) Dependency=\S*\s+Requeue=\d Restarts=\d+ BatchFlag=")
_DEVICES = re.compile(r" Nodes=(\S+) CPU_IDs=\S* Mem=\S*(?: GRES(?:_IDX)?=(\S*))?")
_HET_SET = re.compile(r"\s(?:Het|Pack)JobIdSet=\S+\s*\Z")
_SPACED_TIME = re.compile(r"(=\d{4}-\d\d-\d\d) (?=\d\d:)")
_REQUEST = re.compile(r"\s(TresPer(?:Job|Node|Socket|Task)|Gres)=(\S+)")
_UID = re.compile(r"UserId=[^\s(]*\((\d+)")
_WCKEY = re.compile(r" WCKey=(.*?)\s+\Z")
_KEY_AND_VALUE = itemgetter(0, 2)


class CutRecord(ValueError):
    """A record that lacks its beginning or its end. Its listing may lack more."""


def read_job(record: str, snapshot: Snapshot) -> JobReport:
    first = _FIRST_LINE.match(record)
    owner = first and _only(_OWNER, record, first.end())
    state = owner and _only(_STATE, record, owner.end())
    end = record.find("MinCPUsNode=", state.end()) if state else -1
    if not (first and owner and state and end > 0 and "WorkDir=" in record[end:]):
        raise CutRecord("the job record is cut short")
    core = record[state.end(2) : end]
    if " " in core[(submit := core.find("SubmitTime=")) + 21 : submit + 22]:
        core = _SPACED_TIME.sub(r"\1T", core)
    keys, ids = _pairs(core), _pairs(first[2])
    array, het = ids.get("ArrayJobId"), ids.get("HetJobId") or ids.get("PackJobId")
    offset = ids.get("HetJobOffset") or ids.get("PackJobOffset")
    name = record[first.end() : owner.start()]
    exit_code, signal = values.exit_status(keys.get("ExitCode"))
    facts = JobFacts(
        display_id=values.display_id(first[1], array, ids.get("ArrayTaskId"), het, offset),
        array_job_id=array,
        het_job_id=het,
        restarts=values.count(keys.get("Restarts")),
        name=values.job_name(_HET_SET.sub("", name) if het else name),
        user_name=values.text(owner[1]),
        account=values.text(owner[2]),
        partition=values.text(keys.get("Partition")),
        qos=values.text(owner[3]),
        time_limit_seconds=values.time_limit(keys.get("TimeLimit")),
        exit_code=exit_code,
        signal=signal,
        cpus=values.count(keys.get("NumCPUs")),
    )
    run_time, clock = values.duration(keys.get("RunTime")), snapshot.clock
    facts.eligible_at = clock.latest(keys.get("EligibleTime", ""), snapshot.at)
    if wckey := _WCKEY.match(record, owner.end(), state.start()):
        facts.wckey = values.wckey(wckey[1])
    facts.reservation = values.text(keys.get("Reservation"))
    texts = keys.get("SubmitTime", ""), keys.get("StartTime", ""), keys.get("EndTime", "")
    fields = job.Fields(
        job_id=first[1],
        native_state=state[1],
        times=job.read_times(clock, texts, run_time, snapshot.at),
        facts=facts,
        nodes=values.hosts(keys.get("NodeList")),
        reason=values.text(state[2]),
        run_time=run_time,
        suspend_time=clock.latest(keys.get("SuspendTime", ""), snapshot.at),
        ran_before_suspension=values.count(keys.get("SecsPreSuspend")),
        tres=resources.tres(values.text(keys.get("AllocTRES")) or keys.get("TRES") or keys.get("ReqTRES")),
        gres=resources.gres(keys.get("JOB_GRES")),
        tres_is_allocated=bool(values.text(keys.get("AllocTRES")) or "TRES" in keys),
        request=_request(record[end:], keys),
        user_id=uid[1] if (uid := _UID.match(record, owner.start())) else None,
        devices=resources.per_node((values.hosts(hosts), given) for hosts, given in _DEVICES.findall(core) if given),
    )
    if fields.times.submit is None:
        raise ValueError("the job record has no SubmitTime")
    at = snapshot.at if snapshot.at is not None else clock.latest(keys.get("LastSchedEval", ""), None)
    report = job.report(fields, Rank.POLL, snapshot.at)
    report.as_of = max(report.as_of, at or 0)
    return report


def _request(rest: str, keys: dict[str, str]) -> resources.Request:
    asked = dict(_REQUEST.findall(rest)) if "gpu" in rest else {}
    return resources.Request(
        per_job=asked.get("TresPerJob"),
        per_node=asked.get("TresPerNode") or asked.get("Gres"),
        per_socket=asked.get("TresPerSocket"),
        per_task=asked.get("TresPerTask"),
        tasks=values.count(keys.get("NumTasks")) if asked else None,
    )


def lacks_body(record: bytes) -> bool:
    """Whether the text stops inside the job's name, so that what follows is more of that name."""
    return len(record) < 1400 and record.find(b"Requeue=") < 0 and not _OWNER.search(record.decode(errors="replace"))


def _pairs(text: str) -> dict[str, str]:
    """Of a key that stands twice, the first value."""
    return dict(map(_KEY_AND_VALUE, map(str.partition, reversed(text.split()), repeat("="))))


def _only(pattern: re.Pattern[str], record: str, start: int) -> re.Match[str] | None:
    matches = list(pattern.finditer(record, start))
    if len(matches) > 1:
        # On many lines, Slurm's own keys start theirs.
        matches = [match for match in matches if record[: match.start()].rstrip(" \t").endswith("\n")]
        if len(matches) != 1:
            raise ValueError("the job record holds Slurm's own fields twice: a name or comment imitates them")
    return matches[0] if matches else None
