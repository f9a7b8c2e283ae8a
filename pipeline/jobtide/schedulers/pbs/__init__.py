"""Both families of PBS: Torque, and OpenPBS or PBS Pro."""

import re

from jobtide.model.ids import IdSyntax
from jobtide.schedulers.dialect import Dialect, Flags


class PbsIds(IdSyntax):
    def fallback_id(self, typed: str) -> str | None:
        """Ids are stored without the server's name, and an array's without its empty brackets."""
        found = re.fullmatch(r"(\d+(?:\[\d+\])?)(?:\[\])?(?:\.[a-zA-Z].*)?", typed)
        return found[1] if found and found[1] != typed else None


# Without `-l`, since the first two belong inside a `select` where a job has one.
_FLAGS = Flags("ncpus={}", "ncpus={}", "mem={}b", "walltime={0}:{1:02d}:00")
DIALECT = Dialect(PbsIds(), flags=_FLAGS)
