"""`make fuzz`: mutates each format's fixtures. The core must answer with events that encode, and never hang.

Usage: fuzz.py [SECONDS [FORMAT...]], in seconds of CPU for each format. Inputs that fail are saved in
tests/fuzz_findings/, where a test replays them.
"""

import gzip
import random
import re
import signal
import sys
import time
import traceback
from contextlib import contextmanager
from functools import cache
from multiprocessing import Pool

from jobtide.core.processor import Processor
from jobtide.kafka import codec
from jobtide.parsing.format import detect
from jobtide.schedulers.registry import FORMATS
from jobtide_connectors.capture import Capture
from tests.support.kit import EXAMPLES, RECORDINGS, ROOT
from tests.support.simulation import T0, Attempt, sacct

FINDINGS = ROOT / "tests" / "fuzz_findings"
# The core's allowance for an input, in ordinary rows of accounting: the time for those is measured on the same machine.
ROWS_AT_LEAST, ROWS_PER_BYTE, ROWS_PER_EVENT = 10_000, 0.05, 5
_ODD = [b"", b" ", b"\n", b"\r", b"\0", b"\xff", b"9" * 25, b"9" * 5000, b"\ncaptured 1740819600\n"]
_ODD += '0 -1 1e999 nan null [] {} true "" | = ( ) [ ] , : " ²٣ 1-99999 4294967295'.encode().split()
_ODD += b"0001-01-01T00:00:00 9999-12-31T23:59:59 PENDING COMPLETING REQUEUED".split()
_TOKEN = re.compile(rb"[\w.:-]+|\w+|[^\w]")


class Hang(BaseException):
    """Nothing in the core catches this."""


def exercise(name, data):
    events = []
    with bounded(lambda: ROWS_AT_LEAST + ROWS_PER_BYTE * len(data) + ROWS_PER_EVENT * len(events)):
        for event in process(name, data):
            events.append(event)
    check(events)


@contextmanager
def bounded(rows):
    """Raises Hang once the work exceeds that for so many rows. Counting calls would miss a slow pattern."""
    per_row, began = seconds_per_row(), time.thread_time()

    def look(*_):
        if time.thread_time() - began > per_row * rows():
            raise Hang

    before = signal.signal(signal.SIGVTALRM, look)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.1, 0.1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    look()


@cache
def seconds_per_row():
    jobs = [Attempt(number, T0, T0 + 1, T0 + number) for number in range(2, 1002)]
    data, began = sacct(jobs).encode(), time.thread_time()
    assert len(list(process("sacct", data))) >= len(jobs)
    return (time.thread_time() - began) / len(jobs)


def process(name, data):
    """As a named and as a detected format, whole and in pieces, and through a restart."""
    capture = Capture(kind="bytes", tz="Europe/Paris", captured_at=1_800_000_000, read_at=1_800_000_000)
    processor, cut = Processor(), len(data) // 3
    yield from lazily(processor, capture.replace(kind="snapshot", format=name, timed=len(data) % 2 == 0, data=data))
    yield from lazily(processor, capture.replace(data=data[:cut]))
    yield from lazily(processor, capture.replace(kind="idle"))
    processor = Processor(processor.save())
    yield from lazily(processor, capture.replace(data=data[cut:]))
    yield from lazily(processor, capture.replace(kind="end"))


def lazily(processor, capture):
    return processor._cluster(capture.cluster).feed(capture)


def check(events):
    for event in events:
        assert codec.decode(codec.encode(event))["event_id"] == event["event_id"]
        assert 0 <= event["observed_at"] < 1 << 45


def seeds(name):
    found = [
        path.read_bytes()[:20_000]
        for path in (ROOT / "tests" / "fixtures" / name).rglob("*.*")
        if ".events." not in path.name
    ]
    for path in (*EXAMPLES.glob("*/*.*"), *RECORDINGS.rglob("*.*")):
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        if detect(data, FORMATS.values()) is FORMATS[name]:
            found += [data[:6000], data[:400] + data[len(data) // 2 :][:6000]]
    return found


def mutate(data, corpus, pick):
    for _ in range(pick.choice([1, 1, 2, 3, 8])):
        start = pick.randrange(len(data) + 1)
        token = _TOKEN.search(data, start)
        start, end = (
            token.span() if token and pick.random() < 0.7 else (start, start + pick.choice([0, 1, 9, 200, 9999]))
        )
        other = pick.choice(corpus)
        borrowed = other[(at := pick.randrange(len(other))) : at + pick.choice([3, 20, 300])]
        flood = pick.choice([data[start:end][:40], pick.choice(_ODD)[:9], borrowed[:40]]) * pick.choice(
            [2, 50, 50, 20_000]
        )
        data = data[:start] + pick.choices([pick.choice(_ODD), borrowed, flood], [60, 35, 5])[0] + data[end:]
    return data


def fuzz(name, seconds):
    corpus, pick = seeds(name), random.Random(f"{name}{time.time()}")
    runs, faults, began = 0, set(), time.process_time()
    while time.process_time() - began < seconds:
        data, runs = mutate(pick.choice(corpus), corpus, pick), runs + 1
        try:
            exercise(name, data)
        except (Exception, Hang) as error:
            ours = [frame for frame in traceback.extract_tb(error.__traceback__) if "jobtide" in frame.filename]
            if (fault := f"{error!r:.60} in {ours[-1].name if ours else 'check'}") not in faults:
                faults.add(fault)
                FINDINGS.mkdir(exist_ok=True)
                (FINDINGS / f"{name}.{pick.randrange(10**6)}.gz").write_bytes(gzip.compress(data, mtime=0))
                print(f"{name}: {fault}", flush=True)
    print(f"{name}: {runs} inputs, {len(faults)} faults, {time.process_time() - began:.0f} s of CPU", flush=True)
    return len(faults)


if __name__ == "__main__":
    names = sys.argv[2:] or list(FORMATS)
    with Pool() as pool:
        sys.exit(any(pool.starmap(fuzz, [(name, float(sys.argv[1]) if sys.argv[1:] else 60) for name in names], 1)))
