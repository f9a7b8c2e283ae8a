"""A manager's catalog record."""

from collections.abc import Mapping
from typing import Self

from msgspec.structs import replace

from jobtide.model.forgotten import Forgotten
from jobtide.model.observations import Observation
from jobtide.parsing.clock import checked_time
from jobtide.parsing.limits import bounded

SCHEDULERS = {"wq_master": "workqueue", "wq_manager": "workqueue", "vine_manager": "taskvine"}
LEAVING = ("workers_lost", "workers_idled_out", "workers_released", "workers_fast_aborted", "workers_slow")
COUNTERS = (
    *("workers_joined", "workers_removed", *LEAVING),
    *("tasks_submitted", "tasks_dispatched", "tasks_done", "tasks_failed", "tasks_cancelled"),
    *("tasks_exhausted_attempts", "bytes_sent", "bytes_received", "time_workers_execute"),
)
GAUGES = (
    *("workers", "workers_connected", "workers_init", "workers_idle", "workers_busy", "workers_able"),
    *("tasks_waiting", "tasks_on_workers", "tasks_running", "tasks_with_results", "tasks_left"),
    *("cores_total", "cores_inuse", "gpus_total", "gpus_inuse"),
    *("memory_total", "memory_inuse", "disk_total", "disk_inuse"),
)
_TIMERS = ("time_polling", "time_application", "time_internal", "time_status_msgs", "time_send", "time_receive")
_MEGABYTE = 1 << 20


class ManagerRecord(Observation):
    scheduler: str
    address: str
    port: int
    started_at: int
    heard_at: int | None
    uptime: int  # the sum of its own timers, which rises with every update
    labels: dict[str, str | None]
    numbers: dict[str, int | None]  # a field that is missing is unknown, never 0

    @property
    def place(self) -> str:
        return f"{self.scheduler}/{self.address}:{self.port}"

    @property
    def run(self) -> str:
        return f"{self.place}/{self.started_at}"

    def without(self, forgotten: Forgotten) -> Self:
        return replace(self, labels=self.labels | {"owner": forgotten.name(self.labels["owner"], self.started_at)})


class Catalog(Observation):
    """One reply of a catalog server."""

    managers: list[ManagerRecord]
    heard_at: int | None  # the newest update of any record, by the server's clock
    started_at: int | None  # when the server started, if it lists itself
    whole: bool  # the reply lists every manager that the server knows
    only: str | None = None  # set if the reply holds only this scheduler's managers, as with `vine_status -l`

    @property
    def time(self) -> float | None:
        return self.heard_at

    @property
    def owners(self) -> list[str | None]:
        return [manager.labels["owner"] for manager in self.managers]

    def without(self, forgotten: Forgotten) -> Self:
        return replace(self, managers=[manager.without(forgotten) for manager in self.managers])


def read_manager(fields: Mapping[str, object]) -> ManagerRecord:
    # A record too large for one packet has no microseconds, so a run is named by the second.
    micros = whole_number(fields, "time_when_started")
    started_at = whole_number(fields, "starttime") or (micros or 0) // 10**6
    port, address = whole_number(fields, "port"), fields.get("address") or fields.get("name")
    if not started_at or port is None:
        raise ValueError("the manager's record lacks its starttime or its port")
    numbers = {name: whole_number(fields, name) for name in COUNTERS + GAUGES}
    for name in GAUGES[-4:]:
        numbers[name] = bounded(size * _MEGABYTE) if (size := numbers[name]) is not None else None
    for name, alias in (("workers", "workers_connected"), ("tasks_done", "tasks_complete")):
        numbers[name] = numbers[name] if numbers[name] is not None else whole_number(fields, alias)
    names = {"project": "project", "owner": "owner", "host": "name", "version": "version"}
    return ManagerRecord(
        scheduler=SCHEDULERS[str(fields["type"])],
        address=str(address or ""),
        port=port,
        started_at=checked_time(started_at),
        heard_at=moment(fields, "lastheardfrom"),
        uptime=bounded(sum(whole_number(fields, name) or 0 for name in _TIMERS)),
        labels={column: str(fields[key]) if fields.get(key) else None for column, key in names.items()},
        numbers=numbers,
    )


def whole_number(fields: Mapping[str, object], name: str) -> int | None:
    if (value := fields.get(name)) is None:
        return None
    try:
        number = value if isinstance(value, int) else float(str(value).replace(",", ""))
        return None if number < 0 else bounded(number)
    except ValueError:
        raise ValueError(f"{name} is not a number: {str(value)[:40]!r}") from None


def moment(fields: Mapping[str, object], name: str) -> int | None:
    return checked_time(at) if (at := whole_number(fields, name)) else None
