"""Both families of PBS: Torque, and OpenPBS or PBS Pro."""

import re

from jobtide.model.ids import IdSyntax
from jobtide.schedulers.dialect import Dialect


class PbsIds(IdSyntax):
    def fallback_id(self, typed: str) -> str | None:
        """Ids are stored without the server's name."""
        return found[1] if (found := re.fullmatch(r"([\d\[\]]+)\.[a-zA-Z].*", typed)) else None


DIALECT = Dialect(PbsIds())
