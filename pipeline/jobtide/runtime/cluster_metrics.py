"""The clusters' figures at /metrics. They come from the lake, so they cost the scheduler nothing."""

import asyncio
import logging
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from importlib.resources import files

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from jobtide.config.settings import Config
from jobtide.lake.layout import Lake
from jobtide.lake.reader import Reader
from jobtide.queries.scope import Scope
from jobtide.runtime.alerting.lake_watch import REST
from jobtide_connectors import clock

STALE = 900  # seconds without data after which a cluster's figures are unknown
PATIENCE = 5  # seconds that a scrape waits for new figures, before it takes the previous ones
METRICS = {
    "cluster_last_data_seconds": ("Unix time of the cluster's newest data in the lake.", "cluster"),
    "jobs": ("Jobs in the queue. The waiting tasks of an array may count as one.", "cluster partition state reason"),
    "tasks": ("Jobs in the queue, with each task of an array counted.", "cluster partition state reason"),
    "cpus_in_use": ("CPUs that jobs hold.", "cluster partition"),
    "gpus_in_use": ("GPUs that jobs hold.", "cluster partition"),
    "nodes": ("Nodes.", "cluster state"),
    "cpus": ("CPUs present, by the state of their node.", "cluster state"),
    "gpus": ("GPUs present, by the state of their node.", "cluster state"),
    "partition_nodes": ("Nodes. A node counts in each of its partitions.", "cluster partition state"),
    "partition_cpus": ("CPUs present. A node counts in each of its partitions.", "cluster partition state"),
    "partition_gpus": ("GPUs present. A node counts in each of its partitions.", "cluster partition state"),
    "manager_tasks": ("Tasks of Work Queue and TaskVine managers.", "cluster state"),
    "endings": ("Attempts that ended in the window.", "cluster partition outcome window"),
}
log = logging.getLogger("jobtide")


class ClusterFigures(Collector):
    def __init__(self, config: Config) -> None:
        self._config, self._due_at = config, 0.0
        self._metrics: list[Metric] = []
        self._measuring: asyncio.Task[None] | None = None

    def collect(self) -> Iterator[Metric]:
        return iter(self._metrics)

    async def refresh(self) -> None:
        """However often it is scraped, measuring takes a twentieth of the time at most."""
        if time.monotonic() >= self._due_at and (not self._measuring or self._measuring.done()):
            self._measuring = asyncio.create_task(asyncio.to_thread(self._try_to_measure))
            await asyncio.wait([self._measuring], timeout=PATIENCE)

    def _try_to_measure(self) -> None:
        began = time.monotonic()
        try:
            self._metrics = measure(self._config, datetime.fromtimestamp(clock.now(), UTC))
        except Exception as error:  # old figures must not pass for present ones
            log.warning("the clusters' metrics could not be measured: %s", error)
            self._metrics = []
        self._due_at = time.monotonic() + max(min(self._config.flush, 15), REST * (time.monotonic() - began))


def measure(config: Config, now: datetime) -> list[Metric]:
    stale = timedelta(seconds=STALE + config.flush + max((source.interval for source in config.source), default=0))
    query = Scope().fill((files("jobtide.analysis") / "levels.sql").read_text(), now=now, stale_before=now - stale)
    metrics = {
        name: GaugeMetricFamily(f"jobtide_{name}", meaning, labels=labels.split())
        for name, (meaning, labels) in METRICS.items()
    }
    for row in Reader(Lake(config.lake), threads="1").fetch(query):
        if row["value"] is not None:
            metrics[row["metric"]].add_metric(row["labels"], row["value"])
    return list(metrics.values())
