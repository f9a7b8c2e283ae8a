"""A stored copy of the costly views, with which a large lake answers as quickly as a small one.

A row of these views depends only on the events of its job, and of jobs that share a name with it. So the stored rows
stand, but for the jobs that newer or removed files touch, and those are worked out from their events.
The copy may be stale, missing or deleted: no answer depends on it.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
from xxhash import xxh3_64_hexdigest

from jobtide.lake import catalog
from jobtide.lake.layout import Lake, name_in_lake

FAMILIES = ("job", "gres")
VIEWS = ("job_facts", "gpu_facts")
_STATEMENTS = catalog.statements({})
STEPS = {name: _STATEMENTS[name] for name in catalog.needed(_STATEMENTS, " ".join(VIEWS)) if name != "events"}
NEWS = _STATEMENTS["job_news"].partition(" AS")[2].rstrip(";")
Listing = dict[str, list[Path]]  # by family


class Manifest(msgspec.Struct):
    views: str  # a hash of their SQL, so that an upgrade which corrects them outdates the copy
    sizes: dict[str, int]  # of the files that it covers, by their path in the lake
    parts: dict[str, int]  # of its own files, which a copy may have cut short

    @classmethod
    def of(cls, files: Listing, folder: Path) -> "Manifest":
        sizes = {name_in_lake(path): path.stat().st_size for family in FAMILIES for path in files[family]}
        return cls(_VIEWS_HASH, sizes, {path.name: path.stat().st_size for path in folder.glob("*.parquet")})


@dataclass(frozen=True)
class Summary:
    """How the copy stands to the files that the lake holds now."""

    parts: list[Path]
    new: Listing  # the files that it does not cover
    lost: list[str]  # those that it covers and a merge or retention has removed, by their path in the lake

    @classmethod
    def find(cls, lake: Lake, files: Listing) -> "Summary | None":
        for folder in lake.summaries.glob("*/"):
            with suppress(OSError, msgspec.DecodeError):
                stored = msgspec.json.decode((folder / "manifest.json").read_bytes(), type=Manifest)
                found = Manifest.of(files, folder)
                if (stored.views, stored.parts) == (found.views, found.parts):
                    covered = dict(stored.sizes.items() & found.sizes.items())
                    new = {family: [p for p in files[family] if name_in_lake(p) not in covered] for family in FAMILIES}
                    return cls([folder / part for part in stored.parts], new, sorted(stored.sizes.keys() - covered))
        return None

    @property
    def reduced_days(self) -> list[str]:
        return sorted({name.split("/")[1] for name in self.lost})

    @property
    def is_current(self) -> bool:
        return not (self.lost or any(self.new.values()))

    def table(self, name: str) -> str:
        parts = ", ".join(catalog.literal(part) for part in self.parts if part.name.startswith(f"stored_{name}"))
        return f"read_parquet([{parts}], hive_partitioning = false)"


_VIEWS_HASH = xxh3_64_hexdigest("".join([*STEPS.values(), NEWS]).encode())
