"""Keeps the records of other clusters out of a cluster, where the records name their own."""

from typing import ClassVar

from jobtide.changes.context import Context
from jobtide.changes.tracker import Tracker
from jobtide.model.observations import AccountReport, JobReport
from jobtide_connectors.capture import Capture

NamesCluster = JobReport | AccountReport
MAX_NAMES = 100  # that are remembered


class NamedClusters(Tracker):
    """A site may call a cluster something other than its scheduler does, so one unknown name is accepted."""

    key: ClassVar = "named_clusters"
    follows: ClassVar = ()

    names: list[str] = []  # in lower case, in the order in which they were first seen

    def admits(self, report: NamesCluster, capture: Capture, context: Context) -> bool:
        """Notes every record that is left out and is not read by another cluster."""
        named, own, shared_with = (report.cluster or "").lower(), context.cluster.lower(), capture.shared_with
        # A step alone is too little to show that the input has another cluster.
        subject, counts = (report.job_id, report.state) if isinstance(report, JobReport) else (report.account, True)
        if named and counts and named not in self.names and len(self.names) < MAX_NAMES:
            if named == own and self.names and shared_with is None and not capture.digest:
                context.note([f"earlier records that name {', '.join(self.names)} were stored as {own}"], subject)
            self.names = [*self.names, named]
        if named == own or (shared_with is None and (not (named and counts) or self.names == [named])):
            return True
        if named and named in (shared_with or "").lower().split(","):
            return False
        # `ingest` has seen the whole file, and found only this name in it.
        if shared_with is None and (capture.digest or own not in self.names):
            reason = (
                f"the input names the clusters {', '.join(self.names)}, and all are stored as {context.cluster}:"
                " give each its own source or --cluster, with that name"
            )
            context.note([reason], subject)
            return True
        whose = f"the cluster {report.cluster}" if named else "no cluster"
        context.note([f"left out of {context.cluster}, because the record names {whose}"], subject)
        return False
