"""HTCondor."""

import re

from jobtide.model.ids import IdSyntax
from jobtide.schedulers.dialect import Dialect, Flags


class CondorIds(IdSyntax):
    def fallback_id(self, typed: str) -> str | None:
        """The event log pads ids with zeros."""
        found = re.fullmatch(r"(\d{3,12})\.(\d{3,9})(\.\d{3})?", typed)
        return f"{int(found[1])}.{int(found[2])}" if found else None


_FLAGS = Flags("request_cpus={}", "request_cpus={}", "request_memory={}", "allowed_execute_duration={2}")
DIALECT = Dialect(CondorIds(), shares_nodes=True, flags=_FLAGS, drain_evicts=True)
