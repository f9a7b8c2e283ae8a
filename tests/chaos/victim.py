"""jobtide, set up to suffer what $CHAOS says. The product itself has no hooks for this."""

import inspect
import json
import os
import pkgutil
import selectors
import signal
import threading
import time

from jobtide.cli.app import main
from jobtide_connectors import clock


def die_at(target, when, calls):
    """SIGKILL just before or after the given call of `module:attribute`."""
    owner, _, name = target.replace(":", ".").rpartition(".")
    owner = pkgutil.resolve_name(owner)
    original, made = getattr(owner, name), iter(range(1, 1 << 30))

    def strike(moment):
        if moment == when and next(made) >= calls:
            os.kill(os.getpid(), signal.SIGKILL)

    def plain(*args, **kwargs):
        strike("before")
        result = original(*args, **kwargs)
        strike("after")
        return result

    async def awaited(*args, **kwargs):
        strike("before")
        result = await original(*args, **kwargs)
        strike("after")
        return result

    setattr(owner, name, awaited if inspect.iscoroutinefunction(original) else plain)


def step_clock_back(seconds):
    true = time.time
    threading.Timer(1.5, lambda: setattr(time, "time", lambda: true() - seconds)).start()


def jump_clock(seconds):
    """For a second. The clock is read before and within it, however slowly a role starts and whatever it is doing."""
    true = time.time

    def jump():
        time.time = lambda: true() + seconds
        clock.now()
        time.sleep(1)
        time.time = true

    clock.now()
    threading.Timer(4, jump).start()


def hurry(speed, start, began):
    """All clocks run so many times as fast, and the time of day was `start` when the monotonic clock said `began`."""
    monotonic, select = time.monotonic, selectors.DefaultSelector.select
    time.monotonic = lambda: (monotonic() - began) * speed
    time.time = lambda: start + time.monotonic()
    # The loop's short sleeps are there to spare the processor, and stay real.
    selectors.DefaultSelector.select = lambda self, wait=None: select(self, wait and max(wait / speed, 0.005))
    clock.now.__init__(time.monotonic)
    # At this speed, hourly upkeep would never pause.
    from jobtide.lake import commits
    from jobtide.service import housekeeping

    commits.SETTLE = 0
    housekeeping.EVERY = 2 * 86400


def write_state_before_events():
    from jobtide.kafka.partition import Partition

    async def send_later(self, batch):
        self.__dict__.setdefault("held", []).append(batch)

    async def save(self):
        if held := self.__dict__.pop("held", []):
            await self._write_state()
            for batch in held:
                await send(self, batch)
            await self._await_events()

    send, Partition._send, Partition.save = Partition._send, send_later, save


def sync_nothing():
    os.fsync = lambda descriptor: None


def publish_files_before_the_ledger():
    from jobtide.lake.writer import LakeWriter

    def record(self, state):
        has_events = (self._staging / "job_events").exists()
        self._committed += 1
        self._publish()
        self._committed -= 1
        if has_events:
            LakeWriter.between(self)
        original(self, state)

    def resume(self):
        """From the ledger alone. The real one sees that the lake is ahead, and so mends even this fault."""
        self._published = self.number("commit")
        return self._published

    LakeWriter.between = lambda self: None
    LakeWriter._resume = resume
    original, LakeWriter._record = LakeWriter._record, record


if __name__ == "__main__":
    for function, *arguments in json.loads(os.environ.get("CHAOS", "[]")):
        globals()[function](*arguments)
    main()
