"""Remembers how the logs that were ingested begin and end, for their rotated copies. It keeps no text of theirs."""

import re
from copy import deepcopy
from pathlib import Path

import msgspec
from xxhash import xxh3_128_hexdigest

from jobtide.lake.layout import Lake
from jobtide.logs.reader import Memory
from jobtide.logs.repeats import DISORDER
from jobtide.logs.seams import Edges, Seams
from jobtide.logs.spotting import BOOTING
from jobtide_connectors.capture import Capture
from jobtide_connectors.rotation import unrotated

KEPT = 30  # copies of one log, of those read last
Copies = dict[int, tuple[Edges, Memory]]  # by their first times


class RotatedLogs:
    def __init__(self, lake: Lake) -> None:
        self._lake, self._by_file = lake, dict[Path, Copies]()

    def begin(self, first: Capture, began: int) -> tuple[Memory, Seams]:
        copies, suffix = self._copies(first).values(), first.origin.removeprefix(unrotated(first.origin))
        seams = Seams(began, [edges for edges, _ in copies], len(re.findall(r"\d|old", suffix.removesuffix(".bz2"))))
        before = (left for edges, left in copies if edges.began < began and abs(began - edges.reached) <= DISORDER)
        return deepcopy(next(before, Memory())), seams

    def end(self, last: Capture, memory: Memory, seams: Seams) -> None:
        copies, edges = self._copies(last), seams.edges(memory.latest)
        if edges.began in copies and copies[edges.began][0].reached > edges.reached:
            return  # it is an older copy of a log that has grown
        since = edges.reached // 1000 - BOOTING * 1000
        subjects = {key: each for key, each in memory.subjects.items() if each.at >= since}
        copies.pop(edges.began, None)
        copies[edges.began] = edges, msgspec.structs.replace(memory, latest={}, subjects=subjects, began=None)

    def save(self) -> None:
        for path, copies in self._by_file.items():
            path.parent.mkdir(exist_ok=True)
            self._lake.replace(path, msgspec.msgpack.encode(dict(list(copies.items())[-KEPT:])))

    def _copies(self, capture: Capture) -> Copies:
        origin = Path(capture.origin)
        name = f"{capture.cluster}\n{unrotated(str(origin.parent.resolve() / origin.name))}"
        path = self._lake.log_edges / xxh3_128_hexdigest(name.encode(errors="replace"))
        if path not in self._by_file:
            self._by_file[path] = msgspec.msgpack.decode(path.read_bytes(), type=Copies) if path.exists() else {}
        return self._by_file[path]
