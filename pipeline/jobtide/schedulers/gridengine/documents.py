"""Reads Grid Engine's XML, and the states of its queues."""

import re
from collections.abc import Callable, Mapping
from xml.etree import ElementTree

from jobtide.model.observations import NodeReport
from jobtide.parsing.format import Snapshot

_OUT_OF_USE = {"d": "disabled", "D": "disabled by its calendar", "E": "in error", "s": "suspended", "o": "orphaned"}
_OUT_OF_USE |= {"C": "suspended by its calendar", "c": "wrongly configured"}


def root(snapshot: Snapshot, name: str) -> ElementTree.Element:
    """Only the root element is read, so no document type can define entities."""
    text = snapshot.text
    try:
        return ElementTree.fromstring(text[max(text.find(f"<{name}"), 0) : text.rfind(">") + 1])
    except ElementTree.ParseError as error:
        raise ValueError(f"the XML is cut short or damaged: {error}") from None


def ends_with(name: str) -> Callable[[bytes], bool]:
    return lambda data: bool(re.search(rb"(?m)^</%s>\s*\Z" % name.encode(), data[-200:]))


def node_report(host: str, queues: Mapping[str, tuple[str, int]], snapshot: Snapshot) -> NodeReport:
    """`queues` has the state letters and the slots of each queue there. A host is out of use if all of them are."""
    states = [letters for letters, _ in queues.values()]
    reasons = [next((why for letter, why in _OUT_OF_USE.items() if letter in letters), None) for letters in states]
    is_down = all("u" in letters for letters in states)
    return NodeReport(
        host,
        snapshot.as_of,
        polled=True,
        down=is_down,
        drain=all(reasons),
        native_state="".join(sorted(set("".join(states)))) or None,
        reason="unreachable" if is_down else reasons[0],
        cpus=max(slots for _, slots in queues.values()),
        partitions=tuple(sorted(queues)),
        planned=not is_down and all("D" in letters or "C" in letters for letters in states),
        is_partial=True,
    )
