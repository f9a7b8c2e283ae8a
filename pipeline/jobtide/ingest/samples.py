"""Takes the GPU samples out of the input of `ingest`. Their order does not matter, and they are not archived."""

import asyncio
from collections import defaultdict

from jobtide.config.settings import Config
from jobtide.core import snapshots
from jobtide.core.cluster import MAX_REJECTS
from jobtide.gpus.samples import SampleWriter
from jobtide.lake.layout import Lake
from jobtide.model.observations import Failed, Notice, Rejected
from jobtide.model.samples import GpuSeries
from jobtide.service.counters import Counters
from jobtide.wording import counted, some
from jobtide_connectors.capture import Capture

PUBLISHED_AT_ONCE = 500_000  # samples


class SampleLoader:
    def __init__(self, config: Config, counters: Counters) -> None:
        self._kafka, self._counters, self._writer = config.kafka, counters, SampleWriter(Lake(config.lake))
        self._waiting: list[GpuSeries] = []
        self._cluster, self._read, self._published = "", 0, 0
        self._nodes = set[str]()
        self._notices = defaultdict[str, set[str]](set)

    def load(self, capture: Capture) -> list[Capture]:
        """Returns a capture for each problem, so that it is recorded as any other input's would be."""
        self._cluster, problems = capture.cluster, list[Rejected]()
        try:
            snapshot = snapshots.snapshot_of(capture, {})
        except ValueError as error:
            return [capture.replace(kind="rejected", note=str(error), stamp=None, data=b"")]
        for each in snapshots.observe(snapshot, snapshots.format_of(capture)):
            if isinstance(each, GpuSeries):
                self._add(each)
            elif isinstance(each, Notice):
                self._notices[each.reason].add(each.subject)
            elif isinstance(each, Failed):
                return [capture.replace(kind="failed", note=each.reason, stamp=None, data=b"")]
            elif isinstance(each, Rejected):
                problems.append(each)
        self._writer.end_batch()
        if snapshot.clock.assumed_local:
            self._counters.notice(snapshots.local_zone_notice(capture))
        if len(problems) > MAX_REJECTS:
            problems[MAX_REJECTS:] = [Rejected(f"{len(problems) - MAX_REJECTS} more records were rejected")]
        rejected = capture.replace(kind="rejected", stamp=None)
        return [
            rejected.replace(note=each.reason, line=capture.line + each.line, data=each.text.encode())
            for each in problems
        ]

    def finish(self) -> str | None:
        """Returns a line about the samples, if there were any."""
        self._publish()
        new = self._writer.flush()
        for reason, subjects in self._notices.items():
            self._counters.notice(f"notice: {reason} ({some(sorted(subjects))})")
        outcome = "handed to Kafka" if self._kafka else f"which gave {counted(new, 'new row')}"
        return (
            f"{counted(self._read, 'GPU sample')} from {some(sorted(self._nodes))}, {outcome}" if self._read else None
        )

    def _add(self, series: GpuSeries) -> None:
        self._read += len(series.sampled_at)
        self._nodes.add(series.node)
        if not self._kafka:
            return self._writer.add(self._cluster, series)
        self._waiting.append(series)
        return self._publish() if self._read - self._published >= PUBLISHED_AT_ONCE else None

    def _publish(self) -> None:
        if self._kafka and self._waiting:
            from jobtide.kafka.samples import publish_samples

            asyncio.run(publish_samples(self._kafka, self._cluster, self._waiting))
            self._waiting, self._published = [], self._read
