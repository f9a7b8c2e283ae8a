"""The clusters' figures at /metrics. They come from the lake, so they cost the scheduler nothing."""

import asyncio
from datetime import UTC, datetime, timedelta
from importlib.resources import files

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from jobtide.config.settings import Config
from jobtide.lake.layout import Lake
from jobtide.lake.reader import Reader
from jobtide.queries.scope import Scope
from jobtide.runtime.lake_watch import LakeWatch
from jobtide_connectors import clock

STALE = 900  # seconds without data after which a cluster's figures are unknown
PATIENCE = 5  # seconds that a scrape waits for new figures, before it takes the previous ones
METRICS = {
    "cluster_last_data_seconds": ("Unix time of the cluster's newest data in the lake.", "cluster"),
    "jobs": ("Jobs in the queue. The waiting tasks of an array may count as one.", "cluster partition state reason"),
    "tasks": ("Jobs in the queue, with each task of an array counted.", "cluster partition state reason"),
    "cpus_in_use": ("CPUs that jobs hold.", "cluster partition"),
    "gpus_in_use": ("GPUs that jobs hold.", "cluster partition"),
    "memory_in_use_bytes": ("Memory that jobs hold.", "cluster partition"),
    "account_cpus_in_use": ("CPUs that an account's jobs hold.", "cluster account"),
    "account_gpus_in_use": ("GPUs that an account's jobs hold.", "cluster account"),
    "account_tasks_waiting": ("An account's waiting jobs, with each task of an array counted.", "cluster account"),
    "longest_wait_seconds": ("The longest wait so far of a job that waits for its turn.", "cluster partition"),
    "started_wait_seconds": (
        "How long the jobs that started in the last day had waited.",
        "cluster partition quantile",
    ),
    "nodes": ("Nodes.", "cluster state"),
    "cpus": ("CPUs present, by the state of their node.", "cluster state"),
    "gpus": ("GPUs present, by the state of their node.", "cluster state"),
    "partition_nodes": ("Nodes. A node counts in each of its partitions.", "cluster partition state"),
    "partition_cpus": ("CPUs present. A node counts in each of its partitions.", "cluster partition state"),
    "partition_gpus": ("GPUs present. A node counts in each of its partitions.", "cluster partition state"),
    "manager_tasks": ("Tasks of Work Queue and TaskVine managers.", "cluster state"),
    "endings": ("Attempts that ended in the window.", "cluster partition outcome window"),
}


class ClusterFigures:
    def __init__(self, config: Config) -> None:
        self.metrics: list[Metric] = []
        subject, every = "the clusters' metrics", min(config.flush, 15)
        self._watch = LakeWatch(subject, every, lambda: measure(config, datetime.fromtimestamp(clock.now(), UTC)))

    async def refresh(self) -> None:
        if running := self._watch.start_if_due():
            running.add_done_callback(self._keep)
            await asyncio.wait([asyncio.wrap_future(running)], timeout=PATIENCE)

    def _keep(self, _: object) -> None:
        """A failure gives no metrics, so old figures do not pass for present ones."""
        self.metrics = self._watch.take() or []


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
