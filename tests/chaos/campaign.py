"""`make chaos`: over 1,000 faults, embedded and on a real broker. Usage: campaign.py [SEED [ROUNDS]]

Each round has a lake of its own, since a repair replays the whole archive.
"""

import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from scripts.kafka import JarBroker
from tests.chaos import years
from tests.chaos.harness import STEPS, Harness

WITH_A_STOP = (years.put_back_old_state, years.restore_backup, years.damage_ledger, years.lose_events)


def plan(harness, steps, kills, others):
    faults = [partial(harness.kill_at, role, step) for role in harness.roles for step in STEPS[role]] * steps
    faults += [partial(harness.kill, role) for role in harness.roles] * kills
    faults += [partial(harness.step_clock_back, role) for role in harness.roles] + [harness.fill_disk]
    faults += [partial(fault, harness) for fault in (*WITH_A_STOP, years.jump_clock, years.reload)] * others
    faults += [partial(years.cut_power, harness)] * 4 * others
    faults += [partial(years.rotate, harness)] * 24 + [partial(years.stamp_wildly, harness)] * 8
    if harness.broker:
        faults += [harness.restart_broker, harness.second_worker, harness.freeze_worker]
    harness.random.shuffle(faults)
    return [*faults, partial(years.litter, harness)]


def suffer(title, harnesses, **amounts):
    faults, compared, differing = Counter(), 0, 0
    for harness in harnesses:
        began = time.monotonic()
        with harness:
            for fault in plan(harness, **amounts):
                fault()
            different, rows = harness.differences()
        faults, compared, differing = faults + harness.faults, compared + rows, differing + different.total()
        took = time.monotonic() - began
        print(f"{title}: {harness.faults.total()} faults in {took:.0f} s, {rows} rows, {different.total()} differ")
        print(*list(different)[:5], sep="\n", end="", flush=True)
    print(f"{title} in all: {faults.total()} faults, {compared} rows, {differing} differ")
    print(*(f"{count:4} {name}" for name, count in sorted(faults.items())), sep="\n", flush=True)
    return not differing


def main(seed=1, rounds=4):
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor() as pool:
        folder, seeds = Path(name), range(100 * seed, 100 * seed + 2 * rounds)
        harnesses = (Harness(folder / f"embedded{each}", each) for each in seeds)
        embedded = pool.submit(suffer, "embedded", harnesses, steps=2, kills=14, others=3)
        embedded.add_done_callback(lambda done: done.result())  # so that a failure is printed at once
        broker = JarBroker(folder / "broker").start()
        try:
            kafka = f'[kafka]\nbootstrap = "{broker.bootstrap}"\npartitions = 4\nprefix = "round'
            harnesses = (Harness(folder / f"kafka{each}", each, f'{kafka}{each}"\n', broker) for each in seeds[:rounds])
            same = suffer("Kafka", harnesses, steps=1, kills=3, others=1)
        finally:
            broker.stop()
        return 0 if embedded.result() and same else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
