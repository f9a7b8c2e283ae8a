"""Made-up GPU readings, as each exporter and nvidia-smi would print them."""

import json
from collections import defaultdict
from datetime import UTC, datetime
from typing import NamedTuple

from tests.support.simulation import T0, captured, poll

MIB = 1 << 20


class Reading(NamedTuple):
    node: str
    gpu: int
    at: float
    util: float
    mebibytes: int = 1000
    watts: float = 100
    joules: int | None = None

    @property
    def uuid(self):
        return f"GPU-{self.node}-{self.gpu}"


def readings(node, gpu, since, until, util, every=60, **rest):
    """Both ends are included. They are offsets from T0, and `util` may be a function of the offset."""
    values = util if callable(util) else lambda _: util
    return [Reading(node, gpu, T0 + offset, values(offset), **rest) for offset in range(since, until + 1, every)]


def _dcgm_labels(r, host_label="Hostname"):
    return {"gpu": r.gpu, "UUID": r.uuid, "device": f"nvidia{r.gpu}", host_label: f"{r.node.upper()}.example.org"}


def _dcgm(r):
    values = {"GPU_UTIL": r.util, "FB_USED": r.mebibytes, "POWER_USAGE": r.watts, "SM_CLOCK": 1410}
    values["TOTAL_ENERGY_CONSUMPTION"] = r.joules and r.joules * 1000
    return [(f"DCGM_FI_DEV_{name}", _dcgm_labels(r), value) for name, value in values.items()]


def _new_dcgm(r):
    values = {"GPU_UTIL_RATIO": r.util / 100, "FB_USED_BYTES": r.mebibytes * MIB, "BOARD_POWER_WATTS": r.watts}
    values["GPU_ENERGY_JOULES_TOTAL"] = r.joules
    return [(f"DCGM_FI_DEV_{name}", _dcgm_labels(r, "hostname"), value) for name, value in values.items()]


def _nvidia_gpu_exporter(r):
    values = {"index": r.gpu, "utilization_gpu_ratio": r.util / 100, "memory_used_bytes": r.mebibytes * MIB}
    values |= {"power_draw_watts": r.watts, "energy_joules_total": r.joules}
    labels = {"uuid": r.uuid, "instance": f"{r.node}:9835"}
    return [(f"nvidia_smi_{name}", labels, value) for name, value in values.items()]


def _jobstats(r):
    values = {"duty_cycle": r.util, "memory_used_bytes": r.mebibytes * MIB, "power_usage_milliwatts": r.watts * 1000}
    labels = {"minor_number": r.gpu, "ordinal": r.gpu, "uuid": r.uuid, "instance": f"{r.node}.example.org:9445"}
    return [(f"nvidia_gpu_{name}", labels, value) for name, value in values.items()]


def _amd(r):
    values = {"gfx_activity": r.util, "used_vram": r.mebibytes, "power_usage": r.watts}
    values["energy_consumed"] = r.joules and r.joules * 10**6
    return [(f"gpu_{name}", {"gpu_id": r.gpu, "hostname": r.node}, value) for name, value in values.items()]


EXPORTERS = {
    "dcgm": _dcgm,
    "new dcgm": _new_dcgm,
    "nvidia_gpu_exporter": _nvidia_gpu_exporter,
    "jobstats": _jobstats,
    "amd": _amd,
}


def metrics(found, exporter="dcgm"):
    return [(r.at, *each) for r in found for each in EXPORTERS[exporter](r) if each[2] is not None]


def line(name, labels, value):
    return name + "{" + ",".join(f'{label}="{text}"' for label, text in labels.items()) + f"}} {value}"


def page(found, exporter="dcgm"):
    return "".join(f"{line(*each[1:])}\n" for each in sorted(metrics(found, exporter), key=lambda each: each[1]))


def pages(found, exporter="dcgm"):
    by_time = defaultdict(list)
    for reading in found:
        by_time[reading.at].append(reading)
    return "".join(captured(at) + page(by_time[at], exporter) for at in sorted(by_time))


def reply(found, exporter="dcgm", only=""):
    """A reply of query_range, with the metrics whose names contain `only`."""
    series = defaultdict(list)
    for at, name, labels, value in metrics(found, exporter):
        if only in name:
            series[name, *((label, str(text)) for label, text in labels.items())].append([at, str(value)])
    result = [
        {"metric": {"__name__": name, **dict(labels)}, "values": values} for (name, *labels), values in series.items()
    ]
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}}) + "\n"


def csv(found):
    rows = (
        f"{datetime.fromtimestamp(r.at, UTC):%Y/%m/%d %H:%M:%S}.000, {r.gpu}, {r.uuid},"
        f" {r.util} %, {r.mebibytes} MiB, {r.watts} W\n"
        for r in found
    )
    return "timestamp, index, uuid, utilization.gpu [%], memory.used [MiB], power.draw [W]\n" + "".join(rows)


def job_polls(attempts, *also):
    """Polls just after each start and end, and at the other given times."""
    moments = {at + 1 for job in attempts for at in (job.start, job.end) if at is not None} | set(also)
    return "".join(poll(attempts, at) for at in sorted(moments))
