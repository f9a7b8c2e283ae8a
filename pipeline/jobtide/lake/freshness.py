"""When each source last delivered, kept in a file that `jobtide status` can read without a lock."""

from contextlib import suppress

import msgspec

from jobtide.lake.layout import Lake
from jobtide_connectors.wire import Message


class Freshness(msgspec.Struct):
    delivered_at: dict[str, dict[str, float]] = {}  # by cluster and source

    @classmethod
    def load(cls, lake: Lake) -> "Freshness":
        with suppress(FileNotFoundError, ValueError):  # the next deliveries rewrite a damaged file
            return msgspec.json.decode((lake.state / "freshness.json").read_bytes(), type=cls)
        return cls()

    def save(self, lake: Lake) -> None:
        lake.replace(lake.state / "freshness.json", msgspec.json.encode(self))

    def forget(self, cluster: str, source: str) -> None:
        self.delivered_at.get(cluster, {}).pop(source, None)
        self.delivered_at = {name: sources for name, sources in self.delivered_at.items() if sources}

    def note(self, message: Message) -> None:
        headers = message.headers
        at = headers.get("read_at", "").partition(".")[0]
        if headers.get("kind") in ("snapshot", "bytes") and at.isdecimal():
            self.delivered_at.setdefault(message.cluster, {})[headers.get("source", "")] = int(at[:11])
