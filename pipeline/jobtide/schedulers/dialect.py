"""What a reader of the lake knows about one scheduler."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from jobtide.model.ids import IdSyntax


class Flags(NamedTuple):
    """How a job asks for CPUs, for memory such as 12G, and for a time of hours and minutes, or else seconds."""

    cpus: str
    total_cpus: str  # for a job of several tasks
    memory: str | None  # None if the limit is not on resident memory
    time: str
    separator: str = " "


class Dialect(NamedTuple):
    ids: IdSyntax = IdSyntax()
    subject: Literal["jobs", "managers", "profiles"] = "jobs"  # what a gap in its sources may hide
    views: Mapping[str, str] = {}  # by name, written as the files in lake/views are
    other_names: tuple[str, ...] = ()  # in the column `scheduler`, besides the name of its folder
    shares_nodes: bool = False  # several of its clusters may run jobs on one pool of nodes
    flags: Flags = Flags("{} CPUs", "{} CPUs in all", "{} of memory", "{0}:{1:02d} hours", ", ")
    drain_evicts: bool = False  # draining a node requeues its jobs, and does not let them finish
    meters_nodes: bool = False  # a job's energy is that of its whole nodes
    # What an audit must allow for:
    has_slots_per_partition: bool = False  # each partition on a node may fill all of the node's `cpus`
    names_every_node: bool = True  # a job's `nodes` are all that it ran on
    shares_gpus: bool = False  # by default, several jobs may hold one GPU


def views_beside(module: str) -> dict[str, str]:
    """Reads the folder `views` next to a module's file."""
    return {path.stem: path.read_text() for path in sorted(Path(module).with_name("views").glob("*.sql"))}
