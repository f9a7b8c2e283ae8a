"""How to watch managers through CCTools' own commands. A `url` source on the catalog needs no CCTools."""

from collections.abc import Iterator

from jobtide.schedulers.preset import Advice, Preset, PresetSource

_HINT = 'it needs your catalog server, named as in env = { CATALOG_HOST = "127.0.0.1:9097" }'
_PUBLIC = "cse.nd.edu"


def _suggest(output: str) -> Advice:
    """Sets CATALOG_HOST, because by default the commands list every manager that reports to a public catalog."""
    return Advice(env={"CATALOG_HOST": output.strip() or "127.0.0.1:9097"})


def _review(output: str, every: float, login: str) -> Iterator[str]:
    if not output.strip() or _PUBLIC in output:
        yield "CATALOG_HOST names no catalog of your own, so other sites' managers are listed too: set it in env"


_EXAMPLE = """
# A catalog of Work Queue and TaskVine managers:
# [[source]]
# name = "catalog"
# url = "http://127.0.0.1:9097/query.json"
"""
PRESET = Preset(
    "workqueue",
    (
        PresetSource("workqueue", "catalog-json", _HINT, command=("work_queue_status", "-l")),
        PresetSource("taskvine", "catalog-json", _HINT, command=("vine_status", "-l")),
    ),
    ("work_queue_status", "vine_status"),
    ("sh", "-c", 'echo "$CATALOG_HOST"'),
    _suggest,
    _review,
    example=_EXAMPLE,
)
