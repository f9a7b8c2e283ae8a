"""A partition's state as changelog records.

Every record's key names the raw offset, the content and the number of chunks. So state is restored whole or not at
all, and a frozen worker that wakes up and writes an older checkpoint overwrites nothing.
"""

from collections import defaultdict
from collections.abc import Mapping

from xxhash import xxh3_64_hexdigest

from jobtide_connectors.wire import CHUNK


def records(partition: int, position: int, state: bytes) -> dict[bytes, bytes]:
    starts = range(0, len(state), CHUNK)
    name = f"{partition}/{position}/{xxh3_64_hexdigest(state)}/{len(starts)}"
    return {f"{name}/{number}".encode(): state[start : start + CHUNK] for number, start in enumerate(starts)}


def keys_of(partition: int, table: Mapping[bytes, bytes]) -> set[bytes]:
    return {key for key, value in table.items() if value and key.startswith(b"%d/" % partition)}


def position_of(key: bytes) -> int:
    return int(key.split(b"/")[1])


def newest(partition: int, table: Mapping[bytes, bytes]) -> tuple[int, bytes | None]:
    """The next raw offset to process, and the state as of it."""
    groups: defaultdict[bytes, dict[int, bytes]] = defaultdict(dict)
    for key in keys_of(partition, table):
        name, _, number = key.rpartition(b"/")
        groups[name][int(number)] = table[key]
    whole = [name for name, chunks in groups.items() if len(chunks) == int(name.rpartition(b"/")[2])]
    if not whole:
        return 0, None
    name = max(whole, key=position_of)
    return position_of(name), b"".join(chunk for _, chunk in sorted(groups[name].items()))
