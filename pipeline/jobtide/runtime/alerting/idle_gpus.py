"""Looks for idle GPUs in the lake, and gives them to the alert rules as `gpu.idle` and `gpu.idle_ended` events."""

import msgspec

from jobtide.config.settings import Config
from jobtide.gpus.idle_gpus import Idle, changes_now
from jobtide.lake.layout import Lake
from jobtide.model.events import Event
from jobtide.runtime.lake_watch import LakeWatch
from jobtide_connectors import clock


class IdleGpuWatch(LakeWatch[Event]):
    subject = "the use of GPUs"

    def __init__(self, config: Config, saved: bytes | None) -> None:
        super().__init__(config)
        self._lake, self._has_rule = (
            Lake(config.lake),
            any("gpu.idle" in rule.compiled().match.types for rule in config.rules),
        )
        # A measurement counts only once the engine has its events.
        self._announced: Idle = msgspec.msgpack.decode(saved) if saved else {}
        self._measured = self._announced

    @property
    def is_needed(self) -> bool:
        is_in_lake = self._has_rule and self._lake.has_samples()
        if self._has_rule and not is_in_lake and self._lacks_sink():
            self._warn_once(
                f"the lake {self._lake.root} has no GPU samples: for gpu_idle, the alert role needs the sink's lake"
            )
        return is_in_lake

    def take_results(self) -> list[Event]:
        if events := super().take_results():
            self._announced = self._measured
        return events

    def measure_now(self) -> list[Event]:
        if events := super().measure_now():
            self._announced = self._measured
        return events

    def save(self) -> bytes:
        return msgspec.msgpack.encode(self._announced)

    def _lacks_sink(self) -> bool:
        return any(source.prometheus for source in self._config.source) and not self._lake.ledger.exists()

    def _measure(self) -> list[Event]:
        from jobtide.lake.reader import Reader

        reader, idle = Reader(self._lake, threads="1"), dict(self._announced)
        reader.use_gpu_map(self._config.mapped_gpus)
        events, self._measured = changes_now(reader.fetch, idle, self._config.gpu_idle_after, clock.now()), idle
        return events
