"""Both families of PBS: Torque, and OpenPBS or PBS Pro."""

import re

from jobtide.model.ids import IdSyntax
from jobtide.schedulers.dialect import Dialect, Flags


class PbsIds(IdSyntax):
    def fallback_id(self, typed: str) -> str | None:
        """Ids are stored without the server's name."""
        return found[1] if (found := re.fullmatch(r"([\d\[\]]+)\.[a-zA-Z].*", typed)) else None


DIALECT = Dialect(PbsIds(), flags=Flags("-l ncpus={}", "-l mem={}b", "-l walltime={0}:{1:02d}:00"))
