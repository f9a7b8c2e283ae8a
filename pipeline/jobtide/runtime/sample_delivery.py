"""Takes GPU samples to their topic or, without Kafka, straight to the lake."""

import asyncio

from jobtide.config.settings import Config
from jobtide.gpus.samples import SampleWriter
from jobtide.lake.layout import Lake
from jobtide.model.samples import GpuSeries
from jobtide.service.counters import Counters

PUBLISHED_AT_ONCE = 500_000  # samples


class SampleDelivery:
    def __init__(self, config: Config, counters: Counters, import_id: str | None = None) -> None:
        self._kafka, self._counters, self._writer = config.kafka, counters, SampleWriter(Lake(config.lake))
        self._unpublished: list[tuple[str, GpuSeries]] = []
        self._size, self._import_id = 0, import_id
        self.end_batch = self._writer.end_batch

    @property
    def is_full(self) -> bool:
        return self._size >= PUBLISHED_AT_ONCE

    def add(self, cluster: str, *found: GpuSeries) -> None:
        for series in found:
            if self._kafka:
                self._unpublished.append((cluster, series))
                self._size += len(series.sampled_at)
            else:
                self._writer.add(cluster, series, self._import_id)

    def flush_blocking(self) -> None:
        if self._kafka:
            asyncio.run(self.flush())
        else:
            self._counters.samples += self._writer.flush()

    async def flush(self) -> None:
        """Returns once the samples are durable. Raises JobtideError if the broker is away."""
        if not self._kafka:
            landed = await asyncio.to_thread(self._writer.flush)
            self._counters.samples += landed
        elif self._unpublished:
            from jobtide.kafka.samples import publish_samples

            await publish_samples(self._kafka, self._unpublished, self._import_id)
            self._unpublished, self._size = [], 0


async def deliver_samples(config: Config, counters: Counters, cluster: str, found: list[GpuSeries]) -> None:
    delivery = SampleDelivery(config, counters)
    await asyncio.to_thread(delivery.add, cluster, *found)
    await delivery.flush()
