"""How to watch a live Grid Engine cell."""

import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from jobtide.schedulers.gridengine import qconf
from jobtide.schedulers.gridengine.requests import USUAL_GPU_NAMES, is_like_gpu
from jobtide.schedulers.preset import Advice, Preset, PresetSource
from jobtide_connectors.errors import JobtideError
from jobtide_connectors.poll import Answer, Poll, Run, Span

_ENV = {"LC_ALL": "C", "TZ": "UTC"}
_NO_MASTER = "it needs a running qmaster, and the cell's settings in the environment"
# -ext shows the project and hides the times, which -pri shows again.
_QUEUE = ("qstat", "-xml", "-f", "-r", "-ext", "-pri", "-F", "-u", "*")
_COMMON = "$SGE_ROOT/$SGE_CELL/common"
_CELL = {"SGE_CELL": "default"}


class _QacctPoll(Poll):
    windowed = True

    def __init__(self, run: Run) -> None:
        self._run = run

    async def poll(self, now: float, span: Span) -> Answer:
        since, until = (datetime.fromtimestamp(at, UTC).strftime("%Y%m%d%H%M.%S") for at in span)
        try:
            return Answer(await self._run(["qacct", "-j", "-E", "-b", since, "-e", until], _ENV))
        except JobtideError as error:
            if "accounting: No such file" in str(error):  # it does not exist until a job has ended
                return Answer(b"")
            raise


def _suggest(output: str) -> Advice:
    """Names the resource for GPUs, unless it is a usual one that counts for each slot."""
    units = qconf.units(output)
    alike = [name for name, unit in units.items() if unit and is_like_gpu(name)]
    name = min(alike, key=lambda each: each not in USUAL_GPU_NAMES, default=None)
    if name and units[name] != "slot":
        return Advice(gpu_resource=f"{name}/{units[name]}")
    return Advice(gpu_resource=None if name in USUAL_GPU_NAMES else name)


def _review(output: str, every: float, login: str) -> Iterator[str]:
    if "reporting_params" not in output:
        return
    if re.search(r"\baccounting=(false|0)", output, re.IGNORECASE):
        yield "accounting is off in reporting_params, so no source says how jobs ended: turn it on"
    if not all(re.search(rf"\b{name}=(true|1)", output, re.IGNORECASE) for name in ("reporting", "joblog")):
        yield (
            "without reporting=true and joblog=true in reporting_params, a deleted job is FAILED or UNKNOWN, and"
            " suspensions are timed only by polls: set them"
        )


def _knows_root(variables: Mapping[str, str]) -> bool:
    return bool(variables.get("SGE_ROOT"))


def _file(name: str, hint: str) -> PresetSource:
    """The pattern matches both NAME and NAME.jsonl, which is Open Cluster Scheduler's, but no rotated copy."""
    pattern = f"{_COMMON}/{name[:-1]}*[{name[-1]}l]"
    return PresetSource(name, f"gridengine-{name}", hint, tail=pattern, defaults=_CELL, applies=_knows_root)


PRESET = Preset(
    "gridengine",
    (
        PresetSource("consumables", "qconf-sc", _NO_MASTER, command=("qconf", "-sc"), env=_ENV, slower=2),
        PresetSource("queue", "qstat-xml", _NO_MASTER, command=_QUEUE, env=_ENV, tz="UTC"),
        PresetSource("nodes", "qhost-xml", _NO_MASTER, command=("qhost", "-xml", "-q"), env=_ENV, slower=2),
        _file("reporting", 'it needs reporting=true in reporting_params; or add skip = ["reporting"]'),
        _file("accounting", "the file appears when the first job ends, and SGE_ROOT must be mounted here"),
        # qacct reads the whole accounting file each time, so it is only for a host that does not know where that is.
        PresetSource(
            "qacct",
            "qacct",
            "set SGE_ROOT in env, so that the accounting file is read instead",
            command=("qacct", "-j"),
            tz="UTC",
            slower=2,
            applies=lambda variables: not _knows_root(variables),
        ),
    ),
    ("qhost", "qstat", "qacct"),
    ("qconf", "-sc"),
    _suggest,
    _review,
    further_settings_command=("qconf", "-sconf"),
    custom_polls=lambda run, live: {"qacct": _QacctPoll(run)},
)
