"""`make chaos`: at least 200 faults, embedded and on a real broker. Usage: campaign.py [SEED]"""

import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from scripts.kafka import JarBroker
from tests.chaos.harness import STEPS, Harness


def plan(harness, steps, kills, others):
    faults = [partial(harness.kill_at, role, step) for role in harness.roles for step in STEPS[role]] * steps
    faults += [partial(harness.kill, role) for role in harness.roles] * kills
    faults += [partial(harness.step_clock_back, role) for role in harness.roles] * 2 + [harness.fill_disk] * others
    if harness.broker:
        faults += [harness.restart_broker, harness.second_worker, harness.freeze_worker] * others
    harness.random.shuffle(faults)
    return faults


def suffer(title, harness, **amounts):
    began = time.monotonic()
    with harness:
        for fault in plan(harness, **amounts):
            fault()
        different, rows = harness.differences()
    took = time.monotonic() - began
    print(f"{title}: {harness.faults.total()} faults in {took:.0f} s, {rows} rows, {different.total()} differ")
    for line in [*(f"{count:4} {name}" for name, count in sorted(harness.faults.items())), *list(different)[:5]]:
        print(line, flush=True)
    return not different


def main(seed=1):
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor() as pool:
        folder = Path(name)
        embedded = pool.submit(suffer, "embedded", Harness(folder / "embedded", seed), steps=9, kills=40, others=6)
        broker = JarBroker(folder / "broker").start()
        try:
            kafka = f'[kafka]\nbootstrap = "{broker.bootstrap}"\npartitions = 4\n'
            same = suffer("Kafka", Harness(folder / "kafka", seed, kafka, broker), steps=3, kills=8, others=3)
        finally:
            broker.stop()
        return 0 if embedded.result() and same else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
