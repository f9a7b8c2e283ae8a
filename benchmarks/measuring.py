"""Timing whole processes."""

import multiprocessing
import os
import subprocess
import time
from dataclasses import dataclass

from tests.support.kit import PROGRAM, ROOT


@dataclass
class Cost:
    seconds: float
    cpu: float
    mebibytes: float

    def __str__(self):
        return f"{self.seconds:.1f} s ({self.cpu:.1f} s of CPU, {self.mebibytes:.0f} MiB)"


def apart(function, *arguments):
    """In another process: a child's peak memory starts at its parent's."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def launch(*command):
    return subprocess.Popen(
        [str(part) for part in command], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, cwd=ROOT
    )


def finish(process, began, expected=0):
    said = process.stderr.read().decode()
    _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) == expected, said
    process.returncode = 0
    return Cost(time.monotonic() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def measure(*command, status=0):
    began = time.monotonic()
    return finish(launch(*command), began, status)


def middle(costs):
    return sorted(costs, key=lambda cost: cost.seconds)[len(costs) // 2]


def jobtide(*arguments, status=0):
    return measure(*PROGRAM, *arguments, status=status)


def size(paths):
    return sum(path.stat().st_size for path in paths if path.is_file())


def kafka_section(broker, prefix):
    return f'[kafka]\nbootstrap = "{broker.bootstrap}"\nprefix = "{prefix}"\n'
