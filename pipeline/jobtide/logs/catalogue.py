"""What is looked for in nodes' logs: the shapes of lines that tell of faults, and what each scheduler adds."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

KERNEL = "kernel"
_BUILT_IN = Path(__file__).with_name("catalogue.toml")


class Shape(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """catalogue.toml explains the fields."""

    pattern: str
    kind: str = ""
    cause: str = "unknown"
    description: str = ""
    advice: str = ""
    code: str = ""
    group: str = ""
    programs: tuple[str, ...] = (KERNEL,)  # none stands for any
    pause: int = 180
    role: Literal["fault", "echo", "context", "card", "noise"] = "fault"
    follows: bool = False
    by_code: bool = False
    is_corrected: bool = False
    is_usual_at_boot: bool = False


@dataclass(frozen=True)
class Relay:
    """Lines of a scheduler's daemon that one of its formats reads."""

    program: str
    format: str
    hint: str  # an RE2 pattern that each such line has


@dataclass(frozen=True)
class InNodeLogs:
    """What a scheduler leaves in nodes' logs."""

    daemons: tuple[str, ...] = ()  # * stands for any text
    cgroup: str | None = None  # matches the start of a job's cgroup; its last group is the job's id
    faults: Path | None = None  # a file like catalogue.toml
    relay: Relay | None = None


@dataclass(frozen=True)
class Catalogue:
    shapes: tuple[Shape, ...]
    programs: tuple[str, ...]  # whose lines are all kept
    cgroups: tuple[re.Pattern[str], ...]
    relays: tuple[Relay, ...]
    own: int  # how many of the shapes are the site's

    @classmethod
    def of(cls, schedulers: list[InNodeLogs], own: list[Shape], programs: list[str]) -> "Catalogue":
        """The site's own shapes come first, so that they can overrule the built-in ones."""
        files = [_BUILT_IN, *(each.faults for each in schedulers if each.faults)]
        return cls(
            (*own, *(shape for path in files for shape in _read(path))),
            (KERNEL, "nhc", *(name for each in schedulers for name in each.daemons), *programs),
            tuple(re.compile(each.cgroup) for each in schedulers if each.cgroup),
            tuple(each.relay for each in schedulers if each.relay),
            len(own),
        )


def _read(path: Path) -> list[Shape]:
    table = tomllib.loads(path.read_text())

    def filled(pattern: str) -> str:
        return re.sub(r"@([A-Z]+)@", lambda name: filled(table["parts"][name[1]]), pattern)

    return [msgspec.convert(each | {"pattern": f"^(?:{filled(each['pattern'])})"}, Shape) for each in table["line"]]
