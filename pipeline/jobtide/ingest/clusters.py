"""Divides a file whose records name several clusters among those clusters."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from jobtide.changes.named_clusters import MAX_NAMES, NamesCluster
from jobtide.core import snapshots
from jobtide.schedulers.registry import FORMATS
from jobtide.wording import some
from jobtide_connectors.capture import Capture
from jobtide_connectors.errors import UsageError


class ClustersByFile:
    def __init__(self, chosen: str | None, in_lake: Iterable[str] = (), *, is_guessed: bool = False) -> None:
        """If a cluster is chosen, only its records are read from such a file.

        `is_guessed` says that neither the user nor a config has named one, and the lake has no cluster `default`.
        """
        self._choices = set(in_lake) if is_guessed else set()
        self._chosen, self.separate = chosen, set(in_lake)
        self._names: dict[str, set[str]] = {}
        self._of_table = set[str]()  # a table may come in many files, as a lake's own does

    def add(self, capture: Capture) -> frozenset[str]:
        """Returns the clusters that the snapshot names."""
        fmt = FORMATS.get(capture.format or "")
        known = self._names.setdefault(capture.origin, self._of_table if capture.format == "table" else set())
        names = set[str]()
        if fmt and fmt.clusters and capture.kind == "snapshot":
            with suppress(ValueError):  # it is rejected when it is read
                names = fmt.clusters(snapshots.snapshot_of(capture, {}))
                if len(names) > 1 and not names <= known:
                    found = snapshots.observe(snapshots.snapshot_of(capture, {}), fmt)
                    names = {each.cluster for each in found if isinstance(each, NamesCluster) and each.cluster}
        known |= names
        if len(known) > MAX_NAMES:
            raise UsageError(f"{capture.origin} names more than the limit of {MAX_NAMES} clusters")
        return frozenset(names)

    def finish(self) -> None:
        """Call this after all files have been added."""
        for origin, names in self._names.items():
            is_clear = len(names) > 1 or (names <= self._choices if names else len(self._choices) == 1)
            if self._choices and not is_clear:
                raise UsageError(
                    f"which cluster is {origin} of? Give --cluster: one of the lake's"
                    f" ({some(sorted(self._choices))}), or a new name"
                )
            self.separate |= names if len(names) > 1 else set()
            if self._chosen and len(names) > 1 and self._chosen.lower() not in map(str.lower, names):
                raise UsageError(
                    f"{origin} has the clusters {some(sorted(names))}, but not {self._chosen}:"
                    " give one of them as --cluster, or leave it out to read them all"
                )

    def split(self, capture: Capture, named: frozenset[str]) -> Iterator[Capture]:
        """Yields the snapshot once for each cluster that reads it."""
        names = self._names.get(capture.origin, set())
        # A file of one cluster joins that cluster if it is already kept apart, or else its jobs would count twice.
        joins = not self._chosen and names <= self.separate and names != {capture.cluster}
        if not (named and (len(names) > 1 or joins)):
            yield capture
        elif self._chosen:
            yield capture.replace(shared_with="")
        else:
            for name in sorted(named):
                yield capture.replace(cluster=name, shared_with=",".join(sorted(named - {name})))
