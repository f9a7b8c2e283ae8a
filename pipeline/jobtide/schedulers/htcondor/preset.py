"""How to watch a schedd and its pool. Only the attributes that are needed are requested, so no environment is read."""

import re
from collections.abc import Iterator

from jobtide.schedulers.htcondor import ads
from jobtide.schedulers.preset import Advice, Preset, PresetSource
from jobtide_connectors.poll import Answer, Poll, Run, Span

_JOB = ("-json", "-attributes", ",".join(ads.ATTRIBUTES))
_HISTORY = ("condor_history", *_JOB)
_NO_SCHEDD = "it needs a schedd on this host, or _CONDOR_SCHEDD_HOST in env"


class _HistoryPoll(Poll):
    """The history is read backwards, and `-since` stops that. Without it, each poll would read all of it."""

    windowed = True

    def __init__(self, run: Run, command: tuple[str, ...], time: str, is_in_order: str) -> None:
        self._run, self._command, self._time, self._is_in_order = run, command, time, is_in_order

    async def poll(self, now: float, span: Span) -> Answer:
        stop = f"{self._time} < {span.since - 600} && {self._is_in_order}"
        within = f"{self._time} >= {span.since} && {self._time} <= {span.until}"
        return Answer(await self._run([*self._command, "-since", stop, "-constraint", within]))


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
