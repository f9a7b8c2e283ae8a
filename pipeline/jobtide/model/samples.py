"""GPU samples. They are measurements and not events, so they have no id: a GPU and a moment identify one."""

import json
import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from itertools import compress

from msgspec.structs import replace

from jobtide.model.observations import Observation
from jobtide.model.schemas import FOLDER, Schema

TELEMETRY = "telemetry"  # what the events about a source of samples have as their `scheduler`
# The most that each measure can be. Larger values are the codes with which a driver says "unknown".
LARGEST = {"util_percent": 100, "memory_used_bytes": 1 << 42, "power_watts": 20_000, "energy_counter_joules": 1.4e11}
LARGEST |= {"sm_active_percent": 100}
MEASURES = tuple(LARGEST)
LAST_MOMENT = 1000 << 34
IDLE_BELOW = 1  # percent of utilization
SPINS_FROM = 90  # percent of utilization. A kernel that only waits shows 100
SPINS_BELOW_SM = 5  # percent of the time in which its multiprocessors have work
SPINS_WITHIN = 1.05  # times the power that the card draws for a sleeping process
SAMPLE_REACH = 300  # seconds before it that a sample of utilization stands for, at most
LONGEST_PAUSE = 900  # seconds; after a longer pause a sample stands for no time, and the last one is not current
# The fields of the events about idle and spinning GPUs, which only alert rules see.
IDLE_GPU_FIELDS = (
    *("run_key", "job_id", "display_id", "user_name", "account"),
    *("partition", "qos", "node", "gres_type", "gpu"),
)
Values = list[float | None]
_ADDRESS = re.compile(r"\d+(\.\d+){3}|\[.*\]")


class GpuSeries(Observation):
    """Samples of one GPU or MIG instance. Each list of values is as long as `sampled_at`, or else empty."""

    node: str
    gpu_index: int | None
    gpu_uuid: str | None = None
    minor_number: int | None = None
    mig_instance: int | None = None
    is_mig: bool = False
    sampled_at: list[int] = []  # milliseconds
    util_percent: Values = []
    memory_used_bytes: Values = []
    power_watts: Values = []
    energy_counter_joules: Values = []
    sm_active_percent: Values = []

    @property
    def gpu(self) -> tuple[object, ...]:
        return self.node, self.gpu_index, self.gpu_uuid, self.mig_instance

    @property
    def time(self) -> float | None:
        return self.sampled_at[-1] / 1000 if self.sampled_at else None

    def check(self) -> None:
        """Raises ValueError unless the lake can store it."""
        if not all(0 <= at < LAST_MOMENT for at in self.sampled_at):
            raise ValueError("a sample's time is out of range")
        for measure, largest in LARGEST.items():
            values = getattr(self, measure)
            if len(values) not in (0, len(self.sampled_at)) or not all(0 <= (each or 0) <= largest for each in values):
                raise ValueError(f"{measure} has an impossible value, or the wrong number of values")

    def part(self, start: int, stop: int | None = None) -> "GpuSeries":
        return replace(self, **{name: getattr(self, name)[start:stop] for name in ("sampled_at", *MEASURES)})

    def where(self, is_kept: list[bool]) -> "GpuSeries":
        columns = {name: list(compress(getattr(self, name), is_kept)) for name in ("sampled_at", *MEASURES)}
        return replace(self, **columns)

    def parts(self, size: int) -> Iterator["GpuSeries"]:
        return (self.part(start, start + size) for start in range(0, len(self.sampled_at), size))


TakeSamples = Callable[[str, GpuSeries], None]  # the first argument is the cluster


@lru_cache(maxsize=1 << 16)
def short_host(name: str) -> str:
    """Returns a host's name in lower case, without its domain and port. The macro `short_host` does the same."""
    host = re.sub(r":\d+$", "", name.strip().lower())
    return host if _ADDRESS.fullmatch(host) else host.partition(".")[0]


@cache
def schema() -> Schema:
    return dict(json.loads((FOLDER / "samples" / "gpu.avsc").read_bytes()))
