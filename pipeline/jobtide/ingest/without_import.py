"""The raw archive as it would be if one import had never run."""

import os
from typing import IO

from jobtide_connectors.wire import Message, plain

Place = tuple[str | None, str | None]  # a message's sender and sequence number


class WithoutImport:
    """A later import skipped what this one had stored, so it now gets that data. Messages may be given twice."""

    def __init__(self, import_id: str, spill: IO[bytes]) -> None:
        self._import_id, self._spill = import_id, spill
        self._extents: dict[str, tuple[int, int]] = {}  # by digest: the size and the offset of its data in `spill`
        self._heirs: dict[str, Place] = {}  # by digest
        self.inheritors: set[str] = set()  # the later imports that get any of the data
        self.removed: set[tuple[str, Place]] = set()

    @property
    def orphans(self) -> set[str]:
        """The digests that no other input has."""
        return self._extents.keys() - self._heirs.keys()

    def __call__(self, message: Message) -> Message | None:
        headers, digest = message.headers, message.headers.get("digest", "")
        place = headers.get("sender"), headers.get("sequence")
        if headers.get("import_id") == self._import_id:
            self.removed.add((message.cluster, place))
            if "is_repeat" not in headers and digest not in self._extents:
                offset = self._spill.tell()
                self._extents[digest] = self._spill.write(plain(message).value), offset
            return None
        if digest not in self._extents or self._heirs.setdefault(digest, place) != place or "is_repeat" not in headers:
            return message
        self._spill.flush()
        self.inheritors.add(headers.get("import_id", ""))
        own = {name: value for name, value in headers.items() if name != "is_repeat"}
        return Message(own, os.pread(self._spill.fileno(), *self._extents[digest]))
