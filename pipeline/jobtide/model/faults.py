"""What nodes' logs and GPU exporters say about faults, and about where each GPU is plugged in."""

import re
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from jobtide.model.forgotten import Forgotten
from jobtide.model.observations import Observation

LOGS = "logs"  # what the events about nodes' logs have as their `scheduler`
FATAL_WITHIN = 600  # seconds after a fault's last line in which the failure of a job is put down to it
FATAL_ENDINGS = ("FAILED", "NODE_FAIL", "BOOT_FAIL", "OUT_OF_MEMORY", "REQUEUED")
NO_JOB = ""  # what a fault has as its job if its line names something else, such as a system service
VICTIMS = 16
ADRIFT = "adrift"  # the subject of a line that goes on from one before its log's beginning
ADRIFT_WITHIN = 5000  # milliseconds
_PCI = re.compile(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{2}:[0-9a-f]{2})(?:\.[0-7])?")


class Lead(Struct, frozen=True, order=True, array_like=True):
    """The line that says most about an incident, and what it means. Of two, the smaller one leads."""

    rank: int
    at: int  # milliseconds
    text: str
    kind: str
    code: str
    cause: str
    description: str
    advice: str
    is_corrected: bool = False

    @property
    def gravity(self) -> str:
        return gravity(self.cause, self.is_corrected)


class Burst(Observation):
    """Lines of one node that belong to one incident. Times are in milliseconds."""

    node: str
    subject: str  # only lines with the same subject can belong together
    pause: int  # the longest silence within an incident
    began_at: int
    last_at: int
    lead: Lead
    marks: list[int]  # one for each line: its second in the upper 32 bits, and a hash in the lower
    pci_address: str | None = None
    job: str | None = None  # as the line names it
    is_echo: bool = False  # a daemon tells of what the kernel has logged too
    spans: dict[str, tuple[int, int]] = {}  # by gravity, the times of the first and the last line
    victims: list[str] = []  # the ids of the last few processes that were killed

    @property
    def time(self) -> float:
        return self.last_at / 1000

    @property
    def group(self) -> str:
        return self.subject.partition("/")[0]

    def goes_on_in(self, other: "Burst") -> bool:
        is_same = not other.victims or not set(other.victims).isdisjoint(self.victims)
        return is_same and not self.is_echo and self.began_at <= other.began_at <= self.last_at + ADRIFT_WITHIN

    @property
    def struck(self) -> tuple[int, int]:
        return self.spans.get(self.lead.gravity, (self.lead.at, self.last_at))

    def extend(self, gravity: str, first: int, last: int) -> None:
        known = self.spans.get(gravity, (first, last))
        self.spans[gravity] = min(known[0], first), max(known[1], last)

    def without(self, forgotten: Forgotten) -> Self:
        texts = {name: forgotten.in_path(getattr(self.lead, name)) for name in ("text", "code", "description")}
        return replace(self, lead=replace(self.lead, **texts))


class Settled(Observation):
    """A log has paused, so its incidents' counts of lines are worth publishing."""


class GpuCard(Observation):
    """Several names of one GPU."""

    node: str
    at: float
    pci_address: str | None
    gpu_uuid: str | None
    gpu_index: int | None = None  # the driver's
    minor_number: int | None = None
    is_sampled: bool = False  # samples are no events, so it is announced only if a fault on its node needs it

    @property
    def names(self) -> tuple[str | None, str | None, int | None, int | None]:
        return self.pci_address, self.gpu_uuid, self.gpu_index, self.minor_number

    @property
    def numbers(self) -> tuple[float | None, ...]:
        return self.at, self.gpu_index, self.minor_number


def gravity(cause: str, is_corrected: bool) -> str:
    """An incident harms jobs only while its lines are as grave as its lead."""
    return "corrected" if is_corrected else cause


def pci_address(text: str | None) -> str | None:
    """Returns the address as Xid lines spell it, such as 0000:9b:00, or None if the text is not one."""
    found = _PCI.fullmatch((text or "").strip().lower())
    return f"{int(found[1] or '0', 16):04x}:{found[2]}" if found else None


def sentence(description: str, cause: str, node: str, gpu_index: int | None, address: str | None) -> str:
    """Puts the node and the GPU into a description from the catalogue, and the cause at its end."""
    place = re.search(r"\ba GPU\b|\bthe node\b", description)
    gpu = f"GPU {gpu_index}" if gpu_index is not None else f"GPU {address}" if address else "a GPU"
    name = f"{gpu} of {node}" if place and place[0] == "a GPU" else node
    text, bracket, remark = (description.replace(place[0], name, 1) if place else description).partition(" (")
    cause = "cause unknown" if cause == "unknown" else cause
    return f"{text}{'' if place else f' on {node}'} ({f'{remark[:-1]}, ' if bracket else ''}{cause})"


def cards(
    node: str,
    at: float,
    pci: str | None,
    uuid: str | None,
    index: int | None = None,
    minor: int | None = None,
    *,
    is_sampled: bool = False,
) -> list[GpuCard]:
    """Returns a card, unless there is nothing to tie its address or its UUID to."""
    card = GpuCard(
        node, at, pci_address(pci), uuid and uuid.lower().removeprefix("gpu-")[:100], index, minor, is_sampled
    )
    return [card] if sum(name is not None for name in card.names[:3]) > 1 else []
