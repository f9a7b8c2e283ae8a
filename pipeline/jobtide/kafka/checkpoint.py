"""Stores a partition's state as changelog records.

Each record's key holds the raw offset, a digest of the content, the number of chunks and, for an incremental
checkpoint, its parent. So state is restored completely or not at all, and a frozen worker that wakes up and writes an
older checkpoint overwrites nothing.
"""

from collections import defaultdict
from collections.abc import Mapping

from xxhash import xxh3_64_hexdigest

from jobtide_connectors.wire import CHUNK


def records(partition: int, position: int, state: bytes, parent: str | None) -> tuple[str, dict[bytes, bytes]]:
    """Returns the digest, which the next checkpoint passes as its `parent`, and the records to write."""
    starts, digest = range(0, len(state), CHUNK), xxh3_64_hexdigest(f"{position}/{parent}".encode() + state)
    name = f"{partition}/{position}/{digest}{f'+{parent}' if parent else ''}/{len(starts)}"
    return digest, {f"{name}/{number}".encode(): state[start : start + CHUNK] for number, start in enumerate(starts)}


def keys_of(partition: int, table: Mapping[bytes, bytes]) -> set[bytes]:
    return {key for key, value in table.items() if value and key.startswith(b"%d/" % partition)}


def newest(partition: int, table: Mapping[bytes, bytes]) -> tuple[int, list[bytes]]:
    """Returns the next raw offset to process, and the checkpoints that restore the state at it, the full one first."""
    groups: defaultdict[tuple[int, bytes, int], dict[int, bytes]] = defaultdict(dict)
    for key in keys_of(partition, table):
        _, position, digests, count, number = key.split(b"/")
        groups[int(position), digests, int(count)][int(number)] = table[key]
    chains: dict[bytes, list[dict[int, bytes]]] = {b"": []}
    reached, chain = 0, chains[b""]
    for (offset, digests, size), chunks in sorted(groups.items()):
        digest, _, parent = digests.partition(b"+")
        if len(chunks) == size and parent in chains:
            reached, chain = offset, [*chains[parent], chunks]
            chains[digest] = chain
    return reached, [b"".join(chunk for _, chunk in sorted(chunks.items())) for chunks in chain]
