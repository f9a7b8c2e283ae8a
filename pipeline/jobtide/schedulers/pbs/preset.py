"""How to watch a live PBS server of either family."""

import re
from collections.abc import Iterator

from jobtide.schedulers.preset import Advice, Preset, PresetSource

_ENV = {"LC_ALL": "C"}


def _review(output: str, every: float, login: str) -> Iterator[str]:
    settings = dict(re.findall(r"^set server (\w+) = (.*?) *$", output, re.MULTILINE))
    privileged = login == "root" or re.search(rf"(?:managers|operators) \+?= {re.escape(login)}@", output)
    if settings.get("query_other_jobs", "False").lower() != "true" and not privileged:
        yield f"query_other_jobs is off, so polls by {login} hide other users' jobs and still look complete: turn it on"
    if (kept := settings.get("keep_completed", "")).isdecimal() and 0 < int(kept) <= every:
        yield f"keep_completed is {kept} s, so polls every {every:g} s miss endings: also tail the accounting log"


_EXAMPLE = """
# Under PBS, the accounting log is the best record of how jobs ended. Use the same cluster name as for the polls:
# [[source]]
# name = "accounting"
# tail = "/var/spool/torque/server_priv/accounting/*"
"""
PRESET = Preset(
    "pbs",
    (
        PresetSource("queue", "qstat", "it needs a running PBS server", command=("qstat", "-f", "-t"), env=_ENV),
        PresetSource("nodes", "pbsnodes", "it needs a running PBS server", command=("pbsnodes", "-a"), env=_ENV),
    ),
    ("qmgr", "qstat"),  # Slurm ships a qstat too
    ("qmgr", "-c", "print server"),
    lambda output: Advice(every=60),
    _review,
    example=_EXAMPLE,
)
