"""How to watch a live LSF cluster."""

import re
from collections.abc import Iterator

from jobtide.schedulers.lsf import bhosts, bjobs
from jobtide.schedulers.preset import Advice, Preset, PresetSource

_ENV = {"LC_ALL": "C", "TZ": "UTC"}
_HINT = "it needs LSF 10.1 with its profile loaded; an older fix pack may not know the fields about GPUs"


def _cluster(output: str) -> str | None:
    return found[1] if (found := re.search(r"^My cluster name is (\S+)", output, re.MULTILINE)) else None


def _review(output: str, every: float, login: str) -> Iterator[str]:
    settings = dict(re.findall(r"^\s*(\w+) = (\S+)", output, re.MULTILINE))
    if settings.get("SECURE_JOB_INFO_LEVEL", "0") != "0":
        yield f"SECURE_JOB_INFO_LEVEL is set, so polls may hide other users' jobs unless {login} is an administrator"
    if (kept := settings.get("CLEAN_PERIOD", "")).isdecimal() and int(kept) <= every:
        yield f"CLEAN_PERIOD is {kept} s, so polls every {every:g} s miss endings: also tail lsb.acct"


PRESET = Preset(
    "lsf",
    (
        PresetSource(
            "queue", "bjobs-json", _HINT, ("bjobs", "-u", "all", "-a", "-json", "-o", bjobs.FIELDS), env=_ENV, tz="UTC"
        ),
        PresetSource("nodes", "bhosts-json", _HINT, ("bhosts", "-json", "-o", bhosts.FIELDS), env=_ENV),
    ),
    ("bhosts", "bjobs"),  # Slurm ships a bjobs too
    ("lsid",),
    lambda output: Advice(_cluster(output), every=60),
    _review,
    further_settings_command=("bparams", "-a"),
    cluster_in=_cluster,
)
