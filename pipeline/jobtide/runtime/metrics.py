"""Prometheus metrics at /metrics, and a health check at /healthz."""

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from jobtide.runtime.cluster_metrics import ClusterFigures
from jobtide.service.counters import Counters
from jobtide_connectors.errors import JobtideError
from jobtide_connectors.spool import Spool


class _Figures(Collector):
    def __init__(self, counters: Counters, spool: Spool | None, clusters: ClusterFigures | None) -> None:
        self._counters, self._spool, self._clusters = counters, spool, clusters

    def collect(self) -> Iterator[Metric]:
        counters = self._counters
        found = CounterMetricFamily("jobtide_events", "Events found by this process.", labels=["type"])
        yield _filled(found, counters.found)
        lag = GaugeMetricFamily("jobtide_lag_messages", "Messages waiting for a role.", labels=["role"])
        yield _filled(lag, counters.lag)
        yield CounterMetricFamily("jobtide_landed_events", "Events new to the lake.", counters.landed)
        yield CounterMetricFamily("jobtide_landed_samples", "GPU samples new to the lake.", counters.samples)
        lines = CounterMetricFamily("jobtide_log_lines", "Lines of nodes' logs.", labels=["outcome"])
        yield _filled(lines, counters.log_lines)
        if (at := counters.published_at) is not None:
            yield GaugeMetricFamily("jobtide_iceberg_published_seconds", "Unix time of the last publication, or 0.", at)
        if self._spool:
            yield GaugeMetricFamily("jobtide_spool_bytes", "Size of the spool.", self._spool.size())
            name, meaning = "jobtide_source_last_data_seconds", "Unix time of a source's last data."
            yield _filled(GaugeMetricFamily(name, meaning, labels=["source"]), self._spool.delivered_at)
        if self._clusters:
            yield from self._clusters.metrics


def _filled(family: CounterMetricFamily | GaugeMetricFamily, values: Mapping[str, float]) -> Metric:
    for label, value in dict(values).items():  # a copy, because other threads add to them
        family.add_metric([label], value)
    return family


@asynccontextmanager
async def serve_metrics(
    address: str, counters: Counters, spool: Spool | None, clusters: ClusterFigures | None
) -> AsyncIterator[None]:
    registry = CollectorRegistry()
    registry.register(_Figures(counters, spool, clusters))
    ProcessCollector(registry=registry)

    async def metrics(_: web.Request) -> web.Response:
        if clusters:
            await clusters.refresh()
        return web.Response(body=generate_latest(registry), content_type="text/plain")

    async def health(_: web.Request) -> web.Response:
        if spool and spool.is_full():
            return web.Response(status=503, text="the spool is full\n")
        return web.Response(text="ok\n")

    app = web.Application()
    app.add_routes([web.get("/metrics", metrics), web.get("/healthz", health)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    host, _, port = address.rpartition(":")
    try:
        await web.TCPSite(runner, host.strip("[]"), int(port)).start()
    except OSError as error:
        raise JobtideError(f"cannot serve metrics on {address}: {error}") from error
    try:
        yield
    finally:
        await runner.cleanup()
