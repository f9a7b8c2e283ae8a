"""Takes the GPU samples out of the input of `ingest`. Their order does not matter, and they are not archived."""

from collections import defaultdict
from itertools import islice

from jobtide.config.settings import Config
from jobtide.core import snapshots
from jobtide.model.faults import GpuCard
from jobtide.model.observations import Failed, Notice, Rejected, ZoneAssumed
from jobtide.model.samples import GpuSeries
from jobtide.runtime.sample_delivery import SampleDelivery
from jobtide.service.counters import Counters
from jobtide.wording import counted, some
from jobtide_connectors.capture import Capture


class SampleLoader:
    def __init__(self, config: Config, counters: Counters, import_id: str | None) -> None:
        self._kafka, self._counters = config.kafka, counters
        self._delivery = SampleDelivery(config, counters, import_id)
        self._read, self._nodes = 0, set[str]()
        self._cards, self._cards_taken = dict[object, GpuCard](), 0
        self._notices = defaultdict[str, set[str]](set)

    def load(self, capture: Capture) -> list[Capture]:
        """Returns a capture for each problem, so that it is recorded as any other input's would be."""
        problem, problems = capture.replace(kind="rejected", stamp=None, data=b""), list[Capture]()
        try:
            observations = snapshots.read(capture, {}).observations
        except ValueError as error:
            return [problem.replace(note=str(error))]
        for each in observations:
            if isinstance(each, GpuSeries):
                self._add(capture.cluster, each)
            elif isinstance(each, GpuCard):
                self._cards.setdefault((capture.cluster, each.node, each.names), each)
            elif isinstance(each, Notice):
                self._notices[each.reason].add(each.subject)
            elif isinstance(each, ZoneAssumed):
                self._counters.notice(snapshots.local_zone_notice(capture))
            elif isinstance(each, Failed):
                return [problem.replace(kind="failed", note=each.reason)]
            elif isinstance(each, Rejected):
                line = capture.line + each.line
                problems.append(problem.replace(note=each.reason, line=line, data=each.text.encode()))
        self._delivery.end_batch()
        return problems

    def take_cards(self) -> list[GpuCard]:
        """Returns the GPUs that have been named since the last call, and not before."""
        new, self._cards_taken = list(islice(self._cards.values(), self._cards_taken, None)), len(self._cards)
        return new

    def finish(self) -> str | None:
        """Returns a line about the samples, if there were any."""
        for reason, subjects in self._notices.items():
            self._counters.notice(f"notice: {reason} ({some(sorted(subjects))})")
        if not self._read:
            return None
        self._delivery.flush_blocking()
        outcome = "handed to Kafka" if self._kafka else f"which gave {counted(self._counters.samples, 'new row')}"
        return f"{counted(self._read, 'GPU sample')} from {some(sorted(self._nodes))}, {outcome}"

    def _add(self, cluster: str, series: GpuSeries) -> None:
        self._read += len(series.sampled_at)
        self._nodes.add(series.node)
        self._delivery.add(cluster, series)
        if self._delivery.is_full:
            self._delivery.flush_blocking()
