"""What an audit asks Slurm. sreport would be quicker, but it names no jobs and adds the idle time of reservations."""

import re
from collections.abc import Iterator
from functools import lru_cache

from jobtide.schedulers.accounting import Accounting, Booked
from jobtide.schedulers.slurm.accounting_poll import OWN_ENDINGS, SACCT
from jobtide_connectors.errors import JobtideError
from jobtide_connectors.poll import Poll, Run, Span
from jobtide_connectors.simple_polls import CommandPoll

DAY = 86400
_ENDINGS = (
    *SACCT,
    *("--allocations", "--noheader", f"--state={OWN_ENDINGS}", "--starttime={since}"),
    *("--endtime={until}", "--format=JobIDRaw,State,Submit%40,Start%40,End%40,ElapsedRaw,AllocTRES,Account"),
)
_ROW = re.compile(r"(\d+)\|([^|]*)\|(\d+)\|(\w*)\|(\w*)\|(\d+)\|([^|]*)\|(.*)")
_PURGE_UNITS = {"hour": 3600, "day": DAY, "month": 28 * DAY}


def _poll(run: Run) -> Poll:
    poll = CommandPoll(run, _ENDINGS)
    poll.widest = DAY  # slurmdbd and sacct hold a whole listing in memory
    return poll


def _read(output: str, span: Span) -> Iterator[Booked]:
    for line in output.splitlines():
        if not (row := _ROW.fullmatch(line)):
            raise ValueError(f"sacct's row cannot be read; it begins {line[:40]!r}")
        job_id, state, submit, start, end, elapsed, tres, account = row.groups()
        if not end.isdecimal():
            continue
        counts = _counts(tres)
        if start.isdecimal() and "cpu" in counts:
            # The record that follows a resizing repeats the job's first start, and has the resizing as its submit time.
            began = max(int(start), int(submit))
            seconds = max(min(int(start) + int(elapsed), int(end)) - began, 0)
            yield Booked(job_id, account, began, int(end), seconds, counts["cpu"], counts.get("gres/gpu"))
        elif "cpu" in counts or state in ("REQUEUED", "PREEMPTED", "NODE_FAIL"):  # 22.05 can lose a run's start
            yield Booked(job_id, account, int(end), int(end), None, None, None)


@lru_cache(maxsize=4096)
def _counts(tres: str) -> dict[str, int]:
    return {name: int(count) for name, count in re.findall(r"(?:^|,)(cpu|gres/gpu)=(\d+)", tres)}


async def _kept_since(run: Run, now: float) -> float:
    """Raises if accounting would show this user only a part of the jobs."""
    output = (await run(("sacctmgr", "show", "config"))).decode(errors="replace")
    settings = dict(re.findall(r"^(\w+) += *(.*?) *$", output, re.MULTILINE))
    if "jobs" in settings.get("PrivateData", "").lower():
        login = (await run(("id", "-un"))).decode(errors="replace").strip()
        level = await run(("sacctmgr", "--noheader", "--parsable2", "show", "user", login, "format=AdminLevel"))
        is_trusted = login in ("root", settings.get("SlurmUserId", "").partition("(")[0])
        if not (is_trusted or level.startswith((b"Operator", b"Admin"))):
            raise JobtideError("PrivateData hides other users' jobs: run it as a Slurm operator")
    purge = re.match(r"(\d+) *(hour|day|month)", settings.get("PurgeJobAfter", ""))
    return now - int(purge[1]) * _PURGE_UNITS[purge[2]] if purge else 0


async def oversubscription(run: Run) -> dict[str, int]:
    """Returns the partitions in which several jobs may hold a CPU, each with their number."""
    output = (await run(("scontrol", "--local", "--all", "--oneliner", "show", "partition"))).decode(errors="replace")
    shared = re.findall(r"^PartitionName=(\S+) .*? OverSubscribe=(?:FORCE|YES):(\d+)", output, re.MULTILINE)
    return {name: int(count) for name, count in shared}


ACCOUNTING = Accounting(_poll, _read, needs="accounting", kept_since=_kept_since)
