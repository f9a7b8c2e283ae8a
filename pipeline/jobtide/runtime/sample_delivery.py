"""Takes GPU samples to their topic or, without Kafka, straight to the lake."""

import asyncio

from jobtide.config.settings import Config
from jobtide.gpus.samples import SampleWriter
from jobtide.lake.layout import Lake
from jobtide.model.samples import GpuSeries
from jobtide.service.counters import Counters


class SampleDelivery:
    def __init__(self, config: Config, counters: Counters) -> None:
        self._kafka, self._counters = config.kafka, counters
        self._lake = Lake(config.lake)

    async def __call__(self, cluster: str, found: list[GpuSeries]) -> None:
        """Returns once the samples are durable. Raises JobtideError if the broker is away."""
        if found and self._kafka:
            from jobtide.kafka.samples import publish_samples

            await publish_samples(self._kafka, cluster, found)
        elif found:
            landed = await asyncio.to_thread(self._land, cluster, found)
            self._counters.samples += landed

    def _land(self, cluster: str, found: list[GpuSeries]) -> int:
        writer = SampleWriter(self._lake)
        for series in found:
            writer.add(cluster, series)
        return writer.flush()
