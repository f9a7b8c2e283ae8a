"""Logs are written and rotated between any two lines of the tailer's code. Each byte must be passed on once."""

import asyncio
import gzip
import os
import random
import sys
from collections import defaultdict, deque
from itertools import count

import pytest

from jobtide_connectors import listing, rotation, tail
from jobtide_connectors.capture import Capture
from jobtide_connectors.spool import Spool
from jobtide_connectors.wire import unpack

WATCHED = {module.__file__ for module in (listing, rotation, tail)}


class Log:
    """`steps` does what a daemon and logrotate would, one system call at a time."""

    def __init__(self, path, style, pick, clock):
        self.path, self.style, self.pick, self.clock = path, style, pick, clock
        self.generations, self.lines = [b""], count()
        self.write(path, b"")

    def write(self, path, data, mode="ab", at=None):
        with path.open(mode) as file:
            file.write(data)
        at = at or next(self.clock)
        os.utime(path, (at, at))

    def named(self, suffix):
        return self.path.with_name(self.path.name + suffix)

    def steps(self):
        for generation in range(1, 5):
            for _ in range(self.pick.randint(1, 3)):
                data = f"[2025-03-01] {self.path.name} line {next(self.lines)}\n".encode()
                self.generations[-1] += data
                yield self.write(self.path, data)
            yield from self.rotate(generation)

    def rotate(self, generation):
        copy, data = self.named(f"-2025030{generation}" if "dated" in self.style else ".1"), self.generations[-1]
        for number in range(generation - 1, 0, -1) if "dated" not in self.style else ():
            packed = ".gz" * ("gzip" in self.style)
            yield self.named(f".{number}{packed}").rename(self.named(f".{number + 1}{packed}"))
        if "copy" in self.style:
            yield self.write(copy, data[:20])
            yield self.write(copy, data[20:])
        else:
            yield self.path.rename(copy)
        self.generations.append(b"")
        yield self.write(self.path, b"", "wb")
        if "gzip" in self.style:
            packed, at = copy.with_name(f"{copy.name}.gz"), copy.stat().st_mtime
            yield self.write(packed, gzip.compress(data)[:25])
            yield self.write(packed, gzip.compress(data), "wb", at)
            yield copy.unlink()


def tail_while_rotating(folder, pattern, style, seed):
    pick, clock = random.Random(seed), count(1_700_000_000)
    logs = [Log(folder / name, style, pick, clock) for name in ("a.log", "b.log")]
    writers, chance, bursts = [log.steps() for log in logs], pick.choice([0.002, 0.01, 0.05]), pick.choice([1, 3, 8])
    spool = Spool(folder / "state" / "spool", 1 << 30)
    spool._database.execute("PRAGMA synchronous = OFF")

    def disturb(frame, event, _):
        if frame.f_code.co_filename not in WATCHED:
            return None
        if writers and pick.random() < chance:
            writer = pick.choice(writers)
            for _ in range(pick.randint(1, bursts)):
                if next(writer, writer) is writer and writer in writers:
                    writers.remove(writer)
        return disturb

    def restarted():
        return tail.Tail(Capture(kind="tick", source="s"), spool, str(folder / pattern), 1)

    def step(tailer):
        deque(tailer.step(last=False).__await__(), maxlen=0)

    step(tailer := restarted())
    traced = sys.gettrace()
    sys.settrace(disturb)
    try:
        while writers:
            step(tailer := restarted() if pick.random() < 0.2 else tailer)
    finally:
        sys.settrace(traced)
    step(tailer)
    streams, row = defaultdict(bytes), 0
    while batch := spool.peek(row):
        for row, message in batch:  # noqa: B007
            capture = unpack(message)
            streams[capture.stream] += capture.data
    return sorted(filter(None, streams.values())), sorted(data for log in logs for data in log.generations if data)


@pytest.fixture(autouse=True)
def in_one_thread(monkeypatch):
    async def call(function, *arguments):
        return function(*arguments)

    monkeypatch.setattr(asyncio, "to_thread", call)


@pytest.mark.parametrize("pattern", ["*.log", "*.log*"])
@pytest.mark.parametrize("style", ["rename", "dated", "gzip", "dated gzip", "copy", "dated copy", "copy gzip"])
def test_each_byte_once_wherever_a_rotation_falls(tmp_path, pattern, style):
    for seed in range(int(os.environ.get("SEEDS", "25"))):
        (folder := tmp_path / str(seed)).mkdir()
        passed_on, written = tail_while_rotating(folder, pattern, style, seed)
        assert passed_on == written, seed


def test_a_file_is_finished_before_the_next_after_two_quick_rotations(tmp_path):
    """A file's last poll is complete only at its `idle`, which must come before any later poll."""
    log, spool = tmp_path / "polls.txt", Spool(tmp_path / "spool.sqlite", 1 << 20)
    tailer = tail.Tail(Capture(kind="tick", source="a"), spool, str(log), 0)
    log.write_text("first\n")
    asyncio.run(tailer.step(last=False))
    for number, text in enumerate(("second\n", "third\n"), 1):
        at = log.rename(tmp_path / f"polls.txt-2025030{number}").stat().st_mtime + 0.01
        log.write_text(text)
        os.utime(log, (at, at))
    asyncio.run(tailer.step(last=False))
    captures = [unpack(message) for _, message in spool.peek(0)]
    assert [each.data or each.kind for each in captures if each.stream][:5] == [
        b"first\n",
        "idle",
        b"second\n",
        "idle",
        b"third\n",
    ]
