"""What happens to files. Each step is a new Tail, as after a restart."""

import asyncio
import gzip
import os
import shutil
import time
from collections import defaultdict

import pytest

from jobtide_connectors import rotation
from jobtide_connectors.capture import Capture
from jobtide_connectors.spool import Spool
from jobtide_connectors.tail import Tail
from jobtide_connectors.wire import unpack


class Folder:
    def __init__(self, path, pattern, limit=1 << 30):
        self.path, self.pattern, self.spool = path, str(path / pattern), Spool(path / "state" / "spool", limit)
        self.captures, self.clock = [], time.time() - 1000

    def write(self, name, data, mode="ab"):
        with (self.path / name).open(mode) as file:
            file.write(data)
        self.clock += 1
        os.utime(self.path / name, (self.clock, self.clock))

    def move(self, old, new):
        (self.path / old).rename(self.path / new)

    def compress(self, old, new, keep=False):
        self.write(new, gzip.compress((self.path / old).read_bytes()), "wb")
        shutil.copystat(self.path / old, self.path / new)
        if not keep:
            (self.path / old).unlink()

    def step(self):
        """The bytes that this step passed on."""
        asyncio.run(Tail(Capture(kind="tick", source="s"), self.spool, self.pattern, 1).step(last=False))
        batch = self.spool.peek()
        self.spool.release(batch[-1][0] if batch else 0)
        new = [unpack(message) for _, message in batch]
        self.captures += new
        return b"".join(capture.data for capture in new)

    def streams(self):
        streams = defaultdict(bytes)
        for capture in self.captures:
            streams[capture.stream] += capture.data
        return list(streams.values())


@pytest.fixture(params=["ctl.log", "ctl.log*"])
def log(request, tmp_path):
    folder = Folder(tmp_path, request.param)
    folder.write("ctl.log", b"one\n")
    assert folder.step() == b"one\n"
    return folder


def test_growth(log):
    log.write("ctl.log", b"tw")
    assert (log.step(), log.step()) == (b"tw", b"")
    log.write("ctl.log", b"o\n")
    log.step()
    assert log.streams() == [b"one\ntwo\n"]


def test_rename(log):
    log.write("ctl.log", b"two\n")
    log.move("ctl.log", "ctl.log.1")
    log.write("ctl.log", b"three\n")
    assert log.step() == b"two\nthree\n"
    log.write("ctl.log.1", b"late\n")  # the daemon has not yet reopened its log
    log.step()
    assert log.streams() == [b"one\ntwo\nlate\n", b"three\n"]


def test_copytruncate(log):
    log.write("ctl.log", b"two\n")
    log.write("ctl.log.1", b"one\ntwo\n")
    log.write("ctl.log", b"three is longer\n", "wb")
    assert (log.step(), log.step()) == (b"two\nthree is longer\n", b"")


def test_a_copy_that_is_still_being_made(log):
    log.write("ctl.log", b"two\n")
    log.step()
    log.write("ctl.log.1", b"one\nt")
    assert log.step() == b""
    log.write("ctl.log.1", b"wo\n")
    log.write("ctl.log", b"", "wb")
    assert log.step() == b""


def test_compression_in_every_stage(log):
    log.write("ctl.log", b"two\n")
    log.move("ctl.log", "ctl.log.1")
    assert log.step() == b"two\n"
    (log.path / "ctl.log.1.gz").write_bytes(gzip.compress(b"one\ntwo\n")[:15])
    assert log.step() == b""
    log.compress("ctl.log.1", "ctl.log.1.gz", keep=True)
    assert log.step() == b""
    (log.path / "ctl.log.1").unlink()
    log.move("ctl.log.1.gz", "ctl.log.2.gz")
    assert log.step() == b""
    assert {capture.kind for capture in log.captures} == {"bytes", "idle"}


def test_two_rotations_with_compression_while_nobody_watched(log):
    log.write("ctl.log", b"two\n")
    log.compress("ctl.log", "ctl.log.2.gz")
    log.write("ctl.log", b"three\n")
    log.compress("ctl.log", "ctl.log.1.gz")
    log.write("ctl.log", b"four\n")
    assert (log.step(), log.step()) == (b"two\nthree\nfour\n", b"")


@pytest.mark.parametrize("replace", [False, True], ids=["in place", "by rename"])
@pytest.mark.parametrize("longer", [b"", b"more\n"])
def test_rewritten_with_the_same_first_and_last_kilobytes(tmp_path, replace, longer):
    folder, same = Folder(tmp_path, "*.txt"), b"the same\n" * 2000
    folder.write("now.txt", same + b"RUNNING\n" + same)
    folder.step()
    folder.write("new" if replace else "now.txt", same + b"TIMEOUT\n" + same + longer, "wb")
    if replace:
        folder.move("new", "now.txt")
    assert folder.step() == same + b"TIMEOUT\n" + same + longer


def test_a_large_file_that_grows_is_known_by_its_edges(log, monkeypatch):
    monkeypatch.setattr(rotation, "ALWAYS_VERIFIED", 0)
    log.write("ctl.log", b"two\n")
    assert log.step() == b"two\n"
    log.write("ctl.log", b"one\n2\nand more\n", "wb")
    assert log.step() == b"one\n2\nand more\n"


@pytest.mark.parametrize(
    "names", [("Wed_Dec_31_2025", "Thu_Jan_01_2026"), ("day-20251231", "day-20260101"), ("20251231", "20260101")]
)
def test_daily_files_are_read_oldest_first_even_when_alike(tmp_path, names):
    folder = Folder(tmp_path, "*[0-9]")
    folder.write(names[0], b"header\n")
    folder.write(names[1], b"header\nrow\n")
    folder.step()
    assert folder.streams() == [b"header\n", b"header\nrow\n"]


def test_a_full_spool_makes_files_wait(tmp_path):
    folder, content = Folder(tmp_path, "*.txt", limit=1), os.urandom(9 << 20)
    folder.write("big.txt", content)
    assert 0 < len(folder.step()) < len(content)
    while folder.step():
        pass
    assert folder.streams() == [content]


def test_a_spool_that_is_full_for_a_moment_lets_no_file_overtake_another(tmp_path, monkeypatch):
    folder, content = Folder(tmp_path, "*.txt"), os.urandom(9 << 20)
    folder.write("old.txt", content)
    folder.write("new.txt", b"new\n")
    answers = iter([False, True])
    monkeypatch.setattr(folder.spool, "is_full", lambda: next(answers, False))
    assert b"".join(iter(folder.step, b"")) == content + b"new\n"


def test_after_a_lost_spool_only_the_copies_from_before_the_first_start_are_skipped(tmp_path):
    def read_with_new_spool(name):
        spool = Spool(tmp_path / "state" / name, 1 << 30)
        tail = Tail(Capture(kind="tick"), spool, folder.pattern, 1, first_listing=tmp_path / "tails" / "s")
        asyncio.run(tail.step(last=True))
        return b"".join(unpack(message).data for _, message in spool.peek())

    folder = Folder(tmp_path, "ctl.log")
    folder.write("ctl.log.1", b"old\n")
    folder.write("ctl.log", b"one\n")
    assert read_with_new_spool("first") == b"one\n"
    folder.write("ctl.log", b"two\n")
    folder.compress("ctl.log.1", "ctl.log.2.gz")
    folder.move("ctl.log", "ctl.log.1")
    folder.write("ctl.log", b"three\n")
    assert read_with_new_spool("second") == b"one\ntwo\nthree\n"
