"""The core with a table of its rows in memory, which is quick enough to try thousands of orders."""

import gzip
from functools import cache

import msgspec

from jobtide.core import snapshots
from jobtide.core.cluster import Ports
from jobtide.core.processor import Processor
from jobtide.lake import job_files
from jobtide.model.rows import JOBS, gpus_of
from jobtide.parsing.framing import Framer
from jobtide.schedulers.registry import FORMATS
from jobtide_connectors.capture import Capture
from tests.support.kit import EXAMPLES, RECORDINGS

READ_AT = 1_798_268_000  # HTCondor's global event log has no year, so its file's date matters
_REQUEUES = RECORDINGS / "slurm-requeues"
_NAMES = {
    "htcondor": (
        RECORDINGS / "htcondor",
        "jobs.txt EventLog user-ana.log history epoch_history history.json epochs.json",
    ),
    "gridengine": (RECORDINGS / "gridengine", "jobs.txt jobs-full.txt accounting reporting qacct.txt"),
    "slurm": (EXAMPLES / "slurm", "jobs.txt jobcomp.txt sacct.txt slurmctld.log"),
    # Slurm's text and JSON disagree on a requeued run's exit code, and then the later record wins.
    "slurm-text": (_REQUEUES, "jobs.txt jobcomp.txt sacct.txt slurmctld.log"),
    "slurm-json": (_REQUEUES, "squeue.json jobcomp.txt sacct.json slurmctld.log"),
}
SOURCES = {name: [folder / each for each in files.split()] for name, (folder, files) in _NAMES.items()}


@cache
def captures_of(path):
    """A file's snapshots as `ingest` passes them on."""
    data = path.read_bytes() if path.exists() else gzip.decompress(path.with_name(f"{path.name}.gz").read_bytes())
    zone = "America/St_Johns" if path.parent == _REQUEUES else "UTC"
    template, framer = Capture(kind="bytes", tz=zone, captured_at=READ_AT, read_at=READ_AT), Framer()
    found = [*framer.feed(template.replace(data=data), FORMATS), *framer.feed(template.replace(kind="end"), FORMATS)]
    return [*(each.replace(source=each.format or "ingest") for each in found), template.replace(kind="done")]


_READINGS = {}


def _read_once(capture, listed):
    key = capture.data, capture.stamp, capture.heading, frozenset(listed.items())
    if key not in _READINGS:
        fmt, at, observations = snapshots.read(capture, listed)
        _READINGS[key] = fmt, at, [(type(each), msgspec.msgpack.encode(each)) for each in observations]
    fmt, at, observations = _READINGS[key]
    return snapshots.Reading(fmt, at, (msgspec.msgpack.decode(packed, type=kind) for kind, packed in observations))


class Merge:
    def __init__(self):
        self.rows, self.events = {}, []
        self.lose_state()

    def lose_state(self):
        """As when `state/` and `raw/` are gone, and only the table is left."""
        self._ports = Ports(take_row=self._take, read=_read_once)
        self.processor = Processor(ports=self._ports)
        stored = job_files.rows_of(job_files.tabulated(list(self.rows.values())))
        self.processor.recall(sorted(stored, key=lambda row: (row["job_id"], row["queued_at"], row["attempt"])))

    def restart(self):
        self.processor = Processor(self.processor.save(), ports=self._ports)

    def feed(self, captures):
        for capture in captures:
            self.events += self.processor.handle(capture)
        return self

    def tables(self):
        """Each attempt's columns and GPUs, by its job id and number."""
        found = {
            (row["job_id"], row["attempt"], row["submitted_at"]): {name: row[name] for name in JOBS}
            | {"run_key": None if row["provisional"] else row["run_key"]}  # it is made from whatever came first
            | {"gpu_allocations": sorted(map(str, gpus_of(row)))}
            for row in job_files.rows_of(job_files.tabulated(list(self.rows.values())))
        }
        assert len(found) == len(self.rows)
        return found

    def _take(self, row):
        assert row["version"] > self.rows.get(row["run_key"], {"version": 0})["version"]
        for key in row["former_run_keys"] or ():
            self.rows.pop(key, None)
        self.rows[row["run_key"]] = row
