"""Parses one record of `scontrol show job`, in its multi-line or one-line form.

Nothing is quoted, and users control the name, paths and comments. So values are read by position from the section
that only Slurm writes, and a record in which that section appears twice is rejected.
"""

import re

from jobtide.model.observations import Allocation, JobReport, Rank
from jobtide.parsing.format import Snapshot
from jobtide.schedulers.slurm import job, resources, values

_FIRST_LINE = re.compile(r"JobId=(\d+)((?: \w+=\S*)*?) (?:Job)?Name=")
_MORE = values.ADDED_KEYS
_OWNER = re.compile(
    rf"UserId=([^\s(]*)(?:\([^\n=]{{0,200}}\))?{_MORE} GroupId=[^\n=]{{0,200}}?(?: MCS_label=\S*+)?{_MORE}\s++"
    rf"Priority=\S++{_MORE} Account=((?:(?!UserId=).){{0,1024}}?) QOS=(\S*)"
)
_STATE = re.compile(
    rf"JobState=(\w+){_MORE} Reason=((?:(?!JobState=).){{0,4096}}?) Dependency=\S*+{_MORE}\s++"
    rf"Requeue=\S++{_MORE} Restarts=\S++{_MORE} BatchFlag="
)
_DEVICES = re.compile(rf" Nodes=(\S+){_MORE} CPU_IDs=\S*+{_MORE} GRES(?:_IDX)?=(\S*)")
_NAME_AND_LINES = re.compile(r"(.*+)(?:\n   [A-Z]\w*+=\S*+)++\s*+")
_AFTER_NAME = re.compile(r"(?:(?:SLUID=s\w{13}|(?:Het|Pack)JobIdSet=[\d,-]++)\s++){1,2}\Z")
_LANDMARKS = ("UserId=", "JobState=", "Requeue=", "SubmitTime=", "MinCPUsNode=", "WorkDir=")
_SPACED_TIME = re.compile(r"(=\d{4}-\d\d-\d\d) (?=\d\d:)")
_REQUEST = re.compile(r"(\n +| )(TresPer(?:Job|Node|Socket|Task))=(\S+)")
_OLD_REQUEST = re.compile(r"\sGres=(\S+)")
_RESERVATION = re.compile(r"\sReservation=(.*)")
_UID = re.compile(r"UserId=[^\s(]*\((\d+)")
_SLUID = re.compile(r"\sSLUID=(\w+)")
_WCKEY = re.compile(r" WCKey=(.*)")


class CutRecord(ValueError):
    """The record lacks its beginning or its end, so its listing may be incomplete too."""


def read_job(record: str, snapshot: Snapshot) -> JobReport:
    first = _FIRST_LINE.match(record)
    owner = first and _only(_OWNER, record, first.end())
    state = owner and _only(_STATE, record, owner.end())
    end = record.find("MinCPUsNode=", state.end()) if state else -1
    if not (first and owner and state and end > 0 and "WorkDir=" in (rest := record[end:])):
        if first and all(record.count(key) == 1 for key in _LANDMARKS):
            raise ValueError("the job record is not laid out as Slurm prints it")
        raise CutRecord("the job record is cut short")
    core = record[state.end(2) : end]
    if " " in core[(submit := core.find("SubmitTime=")) + 21 : submit + 22]:
        core = _SPACED_TIME.sub(r"\1T", core)
    keys = _pairs(core)
    # This is the rest of the section that only Slurm writes, above the command.
    options = record[end : max(record.find(" Contiguous=", end), end)]
    name = _name(record[first.end() : owner.start()])
    facts = job.facts_of(name, owner[1], values.before_keys(owner[2]), keys.get("Partition"), owner[3])
    job.identify(facts, first[1], *values.ids_in(_pairs(first[2])))
    facts.exit_code, facts.signal = values.optional(values.exit_status, keys.get("ExitCode")) or (None, None)
    facts.restarts = values.optional(values.count, keys.get("Restarts"))
    facts.cpus = values.optional(values.count, keys.get("NumCPUs"))
    facts.time_limit_seconds = values.optional(values.time_limit, keys.get("TimeLimit"))
    run_time, clock = values.optional(values.duration, keys.get("RunTime")), snapshot.clock
    facts.eligible_at = values.optional(clock.latest, keys.get("EligibleTime", ""), snapshot.at)
    if wckey := _WCKEY.search(record, owner.end(), state.start()):
        facts.wckey = values.wckey(values.before_keys(wckey[1]))
    if sluids := _SLUID.findall(record, first.end(), owner.start()):
        facts.sluid = values.sluid(sluids[-1])  # Slurm's own comes after the job's name
    if reservation := _RESERVATION.search(options):
        facts.reservation = values.text(values.before_keys(reservation[1]))
    texts = keys.get("SubmitTime", ""), keys.get("StartTime", ""), keys.get("EndTime", "")
    fields = job.Fields(
        job_id=first[1],
        native_state=state[1],
        times=job.read_times(clock, texts, run_time, snapshot.at),
        facts=facts,
        nodes=values.hosts(keys.get("NodeList")),
        reason=values.text(values.before_keys(state[2])),
        run_time=run_time,
        suspend_time=clock.latest(keys.get("SuspendTime", ""), snapshot.at),
        resize_time=values.optional(clock.latest, keys.get("ResizeTime", ""), snapshot.at),
        ran_before_suspension=values.count(keys.get("SecsPreSuspend")),
        tres=resources.tres(values.text(keys.get("AllocTRES")) or keys.get("TRES") or keys.get("ReqTRES")),
        gres=resources.gres(keys.get("JOB_GRES")),
        tres_is_allocated=bool(values.text(keys.get("AllocTRES")) or "TRES" in keys),
        request=_request(options, rest, keys),
        user_id=uid[1] if (uid := _UID.match(record, owner.start())) else None,
        devices=_devices(core),
        shares_cpus=options.endswith(("OverSubscribe=YES", "Shared=YES", "Shared=1")),
        priority=_priority(owner[0]) if state[1] == "PENDING" else None,
    )
    if fields.times.submit is None:
        raise ValueError("the job record has no SubmitTime")
    if state[1] == "COMPLETING" and (facts.restarts is None or run_time is None):
        raise ValueError("without Restarts and RunTime, a requeue cannot be told from an ending")
    report = job.report(fields, Rank.POLL, snapshot.at)
    if snapshot.at is None:
        evaluated_at = values.optional(clock.latest, keys.get("LastSchedEval", ""), None)
        report.as_of = max(report.as_of, evaluated_at or 0)
    return report


def _priority(owner: str) -> int | None:
    return values.optional(values.count, owner.partition("Priority=")[2].partition(" ")[0])


def _name(text: str) -> str:
    """Returns the job name without the keys that follow it. Unknown keys are recognised only on their own lines."""
    if "=" not in text:
        return text
    return plain[1] if (plain := _NAME_AND_LINES.fullmatch(text)) else _AFTER_NAME.sub("", text)


def _devices(core: str) -> Allocation | None:
    rows = [row for row in _DEVICES.findall(core) if row[1]]
    return resources.per_node((values.hosts(hosts), given) for hosts, given in rows) if rows else None


def _request(options: str, rest: str, keys: dict[str, str]) -> resources.Request:
    """Reads the GPU request, which comes after the user's text. In the multi-line form, real keys start a line."""
    if "gpu" not in rest:
        return resources.NO_REQUEST
    below = rest[max(map(rest.rfind, (" WorkDir=", " StdOut=", " Power="))) + 1 :]
    asked = {key: value for gap, key, value in _REQUEST.findall(below) if gap != " " or "\n" not in options}
    old = _OLD_REQUEST.search(options)
    return resources.Request(
        per_job=asked.get("TresPerJob"),
        per_node=asked.get("TresPerNode") or (old and old[1]),
        per_socket=asked.get("TresPerSocket"),
        per_task=asked.get("TresPerTask"),
        tasks=values.optional(values.count, keys.get("NumTasks")),
    )


def lacks_body(record: bytes) -> bool:
    """Returns whether the text stops inside the job's name, so that what follows is more of that name."""
    return len(record) < 1400 and record.find(b"Requeue=") < 0 and not _OWNER.search(record.decode(errors="replace"))


def lacks_tail(record: bytes) -> bool:
    """Returns whether the text stops inside the command line that submitted the job, which can hold a whole script."""
    return record.rfind(b" WorkDir=") < record.find(b" SubmitLine=")


def _pairs(text: str) -> dict[str, str]:
    """Returns the `key=value` pairs. For a repeated key, the first value wins."""
    pairs = {}
    for word in reversed(text.split()):
        key, _, value = word.partition("=")
        pairs[key] = value
    return pairs


def _only(pattern: re.Pattern[str], record: str, start: int) -> re.Match[str] | None:
    matches = list(pattern.finditer(record, start))
    if len(matches) > 1:
        # In the multi-line form, the real keys start a line.
        matches = [match for match in matches if record[: match.start()].rstrip(" \t").endswith("\n")]
        if len(matches) != 1:
            raise ValueError("the job record holds Slurm's own fields twice: a name or comment imitates them")
    return matches[0] if matches else None
