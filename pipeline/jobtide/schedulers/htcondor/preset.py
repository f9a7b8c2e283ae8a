"""How to watch a schedd and its pool. Only the attributes that are needed are requested, so no environment is read."""

import re
from collections.abc import Iterator

import msgspec

from jobtide.schedulers.htcondor import ads
from jobtide.schedulers.preset import Advice, Preset, PresetSource
from jobtide_connectors.poll import Answer, Poll, Run, Span

_JOB = ("-json", "-attributes", ",".join(ads.ATTRIBUTES))
_HISTORY = ("condor_history", *_JOB)
_NO_SCHEDD = "it needs a schedd on this host, or _CONDOR_SCHEDD_HOST in env"
# Unless it is given a limit, a remote schedd reads only the newest 50,000 ads, and does not say so.
_NO_SCAN_LIMIT = ("-scanlimit", "2000000000")
_TOO_SOON_TO_LOSE = 120  # seconds in which no schedd fills all its history files


class _Progress(msgspec.Struct):
    read_until: int = 0
    has_had_ads: bool = False


class _HistoryPoll(Poll):
    """The history is read backwards, and `-since` stops that. Without it, each poll would read all of it."""

    windowed = True

    def __init__(self, run: Run, command: tuple[str, ...], time: str, is_in_order: str) -> None:
        self._run, self._command, self._time, self._is_in_order = run, command, time, is_in_order
        self._progress = _Progress()

    async def poll(self, now: float, span: Span) -> Answer:
        stop = f"{self._time} < {span.since - 600} && {self._is_in_order}"
        within = f"{self._time} >= {span.since} && {self._time} <= {span.until}"
        data = await self._run([*self._command, *_NO_SCAN_LIMIT, "-since", stop, "-constraint", within])
        # The files are rotated, so after an outage the reply may be short. This is asked last, as rotation goes on.
        known, reached, lost_since = self._progress, min(span.until, int(now)), None
        has_ads = known.has_had_ads or b"{" in data
        is_after_pause = known.read_until < min(reached, now - _TOO_SOON_TO_LOSE)
        if not known.read_until:
            has_ads = has_ads or await self._reaches(reached)
        elif known.has_had_ads and is_after_pause and not await self._reaches(known.read_until):
            lost_since, reached = known.read_until, int(now)
        self._progress = _Progress(max(known.read_until, reached), has_ads)
        return Answer(data, lost_since=lost_since)

    async def _reaches(self, at: int) -> bool:
        """Returns whether the history still has an ad from that time or before."""
        old_enough = f"{self._time} <= {at} && {self._is_in_order}"
        return b"{" in await self._run([*self._command, *_NO_SCAN_LIMIT, "-limit", "1", "-constraint", old_enough])

    def save(self) -> bytes:
        return msgspec.msgpack.encode(self._progress)

    def restore(self, saved: bytes) -> None:
        self._progress = msgspec.msgpack.decode(saved, type=_Progress)


def _polls(run: Run, live: bool) -> dict[str, Poll]:
    # A job that stayed in the queue after its end is written late, with an old time.
    left_at_once = '(LeaveJobInQueue is undefined || unparse(LeaveJobInQueue) == "false")'
    return {
        "epochs": _HistoryPoll(run, (*_HISTORY, "-epochs"), "EpochWriteDate", "true"),
        "accounting": _HistoryPoll(run, _HISTORY, "EnteredCurrentStatus", left_at_once),
    }


def _settings(output: str) -> dict[str, str]:
    return {name.upper(): value for name, value in re.findall(r"^(\w+) = ?(.*?) *$", output, re.MULTILINE)}


def _suggest(output: str) -> Advice:
    settings = _settings(output)
    files = {"epochs": "JOB_EPOCH_HISTORY", "accounting": "HISTORY"}
    return Advice(skip=[name for name, key in files.items() if settings and not settings.get(key)])


def _review(output: str, every: float, login: str) -> Iterator[str]:
    settings = _settings(output)
    if not settings.get("HISTORY"):
        yield "HISTORY is not set, so no source says how jobs ended: set it, or tail the event log"
    if not (settings.get("JOB_EPOCH_HISTORY") or settings.get("EVENT_LOG")):
        yield "neither JOB_EPOCH_HISTORY nor EVENT_LOG is set, so short runs that are evicted are missed: set one"


_EXAMPLE = """
# Under HTCondor, only the event log has the models of GPUs:
# [[source]]
# name = "events"
# tail = "/var/log/condor/EventLog*"
"""
PRESET = Preset(
    "htcondor",
    (
        PresetSource("queue", "htcondor-jobs", _NO_SCHEDD, command=("condor_q", "-allusers", *_JOB)),
        PresetSource(
            "nodes",
            "htcondor-slots",
            "it needs the pool's collector",
            command=("condor_status", "-json", "-constraint", 'SlotType =!= "Dynamic"'),
            slower=2,
        ),
        PresetSource(
            "epochs", "htcondor-jobs", 'it needs JOB_EPOCH_HISTORY; or add skip = ["epochs"]', command=_HISTORY
        ),
        PresetSource("accounting", "htcondor-jobs", "it needs a readable HISTORY file", command=_HISTORY),
    ),
    ("condor_q", "condor_history", "condor_status"),
    ("condor_config_val", "-dump", "-expand", "HISTORY", "EVENT_LOG"),
    _suggest,
    _review,
    custom_polls=_polls,
    example=_EXAMPLE,
)
