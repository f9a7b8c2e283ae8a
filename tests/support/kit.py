"""Running jobtide as a user does, in this process or in one of its own."""

import io
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pytest

from jobtide.cli.app import execute

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples"
RECORDINGS = ROOT / "tests" / "recordings"
PROGRAM = [sys.executable, "-m", "jobtide"]


def unavailable(why):
    """A real part is missing: CI must have it, a laptop need not."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(why)


@dataclass
class Result:
    status: int
    out: str
    err: str


def jobtide(*arguments):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = execute([str(argument) for argument in arguments])
    return Result(status, out.getvalue(), err.getvalue())


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return result


class Site:
    """A folder with a lake, and perhaps a config and pipelines running on it."""

    def __init__(self, folder):
        self.folder, self.lake, self.config = folder, folder / "lake", folder / "jobtide.toml"
        self.log = folder / "stderr.txt"
        self.processes = []
        self._written = 0
        folder.mkdir(parents=True, exist_ok=True)

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def ingest(self, *inputs, options=("--tz", "UTC"), status=0):
        """Each input is a path, or the content of a file."""
        paths = [item if isinstance(item, Path) else self._file(item) for item in inputs]
        result = jobtide("ingest", *paths, "--lake", self.lake, *options)
        assert status is None or result.status == status, result.err
        return result

    def sql(self, query):
        return self._rows("sql", query)

    def values(self, query):
        return [tuple(row.values()) for row in self.sql(query)]

    def events(self, *options):
        return self._rows("events", *options)

    def types(self, *options):
        return [event["type"] for event in self.events(*options)]

    def ids(self):
        return sorted(event_id for (event_id,) in self.values("SELECT event_id FROM events"))

    def configure(self, text, kafka=""):
        self.config.write_text(f"{text}\n{kafka}")
        return self

    def start(self, *options, program=PROGRAM, env=None):
        with self.log.open("a") as log:
            command = [*program, "run", "--config", self.config, *options]
            self.processes.append(subprocess.Popen(command, stderr=log, env=os.environ | (env or {})))
        return self.processes[-1]

    def run_until_idle(self, *options, status=0, **how):
        assert self.start("--until-idle", *options, **how).wait(240) == status, self.log.read_text()

    def stop(self, process):
        process.send_signal(signal.SIGTERM)
        assert process.wait(90) == 0, self.log.read_text()

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()

    def _file(self, content):
        self._written += 1
        return self.write(f"input-{self._written}.txt", content)

    def _rows(self, *arguments):
        result = jobtide(*arguments, "--lake", self.lake, "--output", "json")
        assert result.status == 0, result.err
        return json.loads(result.out)
