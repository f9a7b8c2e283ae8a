"""Runs a pipeline on growing input while things go wrong, then compares its lake with an undisturbed run's."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

from jobtide.lake.layout import Lake
from jobtide.lake.reader import open_lake
from jobtide.model.schemas import FAMILIES
from tests.chaos.disk import Disk
from tests.chaos.feeder import CLUSTERS, Feeder
from tests.support.kit import ROOT, Site, wait_for

VICTIM = [sys.executable, "-m", "tests.chaos.victim"]
_SPOOL, _WRITER = "jobtide_connectors.spool:Spool", "jobtide.lake.writer:LakeWriter"
_PARTITION, _PIPELINE = "jobtide.kafka.partition:Partition", "jobtide.runtime.pipeline:Pipeline"
_READING = [(f"{_SPOOL}.put_messages", "before"), (f"{_SPOOL}.put_messages", "after"), (f"{_SPOOL}.release", "before")]
_LANDING = [(f"{_WRITER}._stage_events", "after"), (f"{_WRITER}._record", "before"), (f"{_WRITER}._record", "after")]
_LANDING += [(f"jobtide.lake.commits:{step}", "after") for step in ("sync", "_write", "_remove")]
_LANDING += [(f"{_WRITER}.commit", "after")]
STEPS = {  # the places between send, state and commit at which a role is killed
    "all": [*_READING, (f"{_PIPELINE}.feed", "after"), *_LANDING],
    "connect": [*_READING, ("jobtide.kafka.forwarding:publish", "before")],
    "process": [(f"{_PARTITION}.{step}", "after") for step in ("_send", "_await_events", "_write", "_write_state")],
    "sink": _LANDING,
}


def _catches(pid, number):
    caught = Path(f"/proc/{pid}/status").read_text().partition("SigCgt:")[2].split()[0]
    return int(caught, 16) >> (number - 1) & 1


class Harness:
    def __init__(self, folder, seed, kafka="", broker=None, always=()):
        self.random, self.broker, self.always = random.Random(seed), broker, list(always)
        self.feeder = Feeder(folder, seed)
        sources = "".join(f'[[source]]\nname = "{c}"\ncluster = "{c}"\ntail = "../input/{c}.txt"\n' for c in CLUSTERS)
        self.disk = Disk(folder / "disk")
        self.site = Site(folder / "disturbed").configure(f'lake = "../disk/lake"\nflush = "0.4s"\n{sources}', kafka)
        self.site.lake = folder / "disk" / "lake"
        self.calm = Site(folder / "calm").configure(sources.replace("input", "whole"))
        self.roles = ["connect", "process", "sink"] if kafka else ["all"]
        self.running, self.faults = {}, Counter()

    def __enter__(self):
        self.feeder.start()
        self.start_all()
        return self

    def __exit__(self, *_):
        self.feeder.finished.set()
        self.site.close()
        self.disk.close()

    def start_all(self):
        for role in self.roles:
            self.start(role)
        self.wait_for_events()

    @contextmanager
    def stopped(self, how=None):
        self.wait_for_events()
        for role in self.roles:
            self.end(role, how or self.random.choice([signal.SIGKILL, signal.SIGTERM]))
        yield
        subprocess.run(["sync", "--file-system", self.disk.folder], check=True)  # what was done by hand
        self.start_all()

    def said(self, words):
        return self.site.log.read_text().count(words)

    def start(self, role, *chaos, name=None):
        env = {"CHAOS": json.dumps([*self.always, *chaos]), "PYTHONPATH": f"{ROOT}:{ROOT}/pipeline:{ROOT}/connectors"}
        self.running[name or role] = self.site.start(*(["--role", role] * (role != "all")), program=VICTIM, env=env)
        return self.running[name or role]

    @staticmethod
    def send(process, how):
        wait_for(lambda: how == signal.SIGKILL or _catches(process.pid, how))  # Python has to start first
        process.send_signal(how)

    def end(self, name, how=signal.SIGKILL):
        process = self.running.pop(name)
        assert process.poll() is None, f"{name} ended by itself:\n{self.site.log.read_text()[-3000:]}"
        self.send(process, how)
        status = process.wait(90)
        assert status == (-how if how == signal.SIGKILL else 0), (name, status, self.site.log.read_text()[-1000:])

    def wait_for_events(self):
        before = self._files()
        with suppress(AssertionError):
            wait_for(lambda: self._files() - before or None not in self._statuses().values(), 120)
        assert self._files() - before, f"no events land; {self._statuses()}\n{self.site.log.read_text()[-1000:]}"

    def kill(self, role):
        time.sleep(self.random.uniform(0.8, 2.5))
        self.end(role)
        self.start(role)
        self.faults[f"SIGKILL of {role} at random"] += 1

    def kill_at(self, role, step):
        self.wait_for_events()
        self.end(role, signal.SIGTERM)
        status = self.start(role, ["die_at", *step, self.random.randint(2, 6)]).wait(120)
        assert status == -signal.SIGKILL, self.site.log.read_text()[-3000:]
        self.start(role)
        self.faults[f"SIGKILL of {role} at a step"] += 1

    def restart_broker(self):
        self.broker.stop()
        time.sleep(self.random.uniform(0, 4))
        self.broker.start()
        self.wait_for_events()
        self.faults["broker killed and restarted"] += 1

    def second_worker(self):
        self.start("process", name="second")
        time.sleep(self.random.uniform(5, 8))
        self.end("second", self.random.choice([signal.SIGKILL, signal.SIGTERM]))
        self.wait_for_events()
        self.faults["second worker joins and leaves"] += 1

    def freeze_worker(self):
        self.wait_for_events()
        self.running["process"].send_signal(signal.SIGSTOP)
        self.start("process", name="second")
        time.sleep(12)  # past the session timeout
        self.wait_for_events()
        self.running["process"].send_signal(signal.SIGCONT)
        time.sleep(self.random.uniform(1, 4))
        self.end("second")
        self.faults["frozen worker wakes after its partitions moved"] += 1

    def fill_disk(self):
        if not self.disk.is_own:
            return
        self.wait_for_events()
        filler, writer = self.site.lake / "filler", self.running[self.roles[-1]]
        with filler.open("wb", buffering=0) as file:
            while writer.poll() is None:
                with suppress(OSError):
                    os.posix_fallocate(file.fileno(), 0, 1 << 30)
                with suppress(OSError):
                    file.seek(0, os.SEEK_END)
                    while file.write(bytes(1 << 16)):
                        pass
                time.sleep(0.02)
        assert writer.returncode == 1, (writer.returncode, self.site.log.read_text()[-3000:])
        filler.unlink()
        time.sleep(1)
        for role in [role for role, process in self.running.items() if process.poll() is not None]:
            self.start(role)
        self.faults["full disk"] += 1

    def step_clock_back(self, role):
        self.wait_for_events()
        self.end(role, signal.SIGTERM)
        self.start(role, ["step_clock_back", self.random.choice([30, 3600, 2 * 86400])])
        time.sleep(3)
        self.wait_for_events()
        self.faults["clock stepped back"] += 1

    def differences(self):
        """The rows that are in one lake only, or in one of them more often. The count of rows comes with them."""
        self.wait_for_events()
        self.feeder.finished.set()
        self.feeder.join()
        for name in list(self.running):
            self.end(name, signal.SIGTERM)
        assert self.site.start("--until-idle").wait(240) in (0, 1), self.site.log.read_text()[-3000:]
        self.calm.run_until_idle()
        assert "Traceback" not in self.site.log.read_text(), self.site.log.read_text()[-3000:]
        disturbed, calm = (open_lake(Lake(site.lake)) for site in (self.site, self.calm))
        redated = disturbed.execute("FROM source_events WHERE reason LIKE 'its time, % is far from %'").fetchall()
        assert len(redated) == self.faults["a poll stamped with a wild time"], redated
        found, expected = self._rows(disturbed), self._rows(calm)
        return (found - expected) + (expected - found), expected.total()

    def _statuses(self):
        return {name: process.poll() for name, process in self.running.items()}

    def _files(self):
        return {path.name for path in self.site.lake.glob("job_events/*/0*.parquet")}

    @staticmethod
    def _rows(database):
        # Heartbeats show how long a process has lived, and clock faults are reported.
        wanted = "type <> 'source.heartbeat' AND NOT regexp_matches(summary, 'clock jumped|is far from')"
        tables = [f"SELECT to_json(e)::TEXT FROM {family}_events e WHERE {wanted}" for family in FAMILIES]
        tables += [f"SELECT to_json(e)::TEXT FROM {view} e" for view in ("jobs", "gpu_allocations")]
        return Counter(row for query in tables for (row,) in database.execute(query).fetchall())
