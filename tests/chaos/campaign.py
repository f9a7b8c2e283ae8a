"""`make chaos`: over 1,000 faults, embedded and on a real broker. Usage: campaign.py [SEED [ROUNDS]]

A round has one lake on Kafka and four embedded. Each is short, since a repair replays the whole archive.
"""

import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from scripts.kafka import JarBroker
from tests.chaos import years
from tests.chaos.harness import STEPS, Harness

WITH_A_STOP = (years.put_back_old_state, years.restore_backup, years.damage_ledger, years.lose_events)


def plan(harness):
    faults = [partial(harness.kill_at, role, step) for role in harness.roles for step in STEPS[role]]
    faults += [partial(harness.kill, role) for role in harness.roles] * (6 // len(harness.roles))
    faults += [partial(harness.step_clock_back, role) for role in harness.roles] + [harness.fill_disk]
    faults += [partial(fault, harness) for fault in (*WITH_A_STOP, years.jump_clock, years.reload, years.slip)]
    for fault, times in ((years.cut_power, 4), (years.rotate, 16), (years.stamp_wildly, 5)):
        faults += [partial(fault, harness)] * times
    if harness.broker:
        faults += [harness.restart_broker, harness.second_worker, harness.freeze_worker]
    harness.random.shuffle(faults)
    return [*faults, partial(years.litter, harness)]


def suffer(title, folder, seed, *kafka):
    """Counts the faults by kind, and the rows."""
    began = time.monotonic()
    try:
        with Harness(folder / f"{title}{seed}", seed, *kafka) as harness:
            for fault in plan(harness):
                fault()
            different, rows = harness.differences()
    except Exception:
        print(f"{title}, seed {seed}, broke off:\n{traceback.format_exc()}", flush=True)
        return Counter({"lakes that broke off": 1})
    took = f"{harness.faults.total()} faults in {time.monotonic() - began:.0f} s"
    print(
        f"{title}, seed {seed}: {took}, {different.total()} of {rows} rows differ",
        *(row[:400] for row in list(different)[:5]),
        flush=True,
    )
    return harness.faults + Counter(
        {"faults": harness.faults.total(), "rows": rows, "rows that differ": different.total()}
    )


def main(seed=1, rounds=4):
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(2) as pool:
        folder, seeds = Path(name), range(100 * seed, 100 * seed + 4 * rounds)
        embedded = pool.map(partial(suffer, "embedded", folder), seeds)
        broker = JarBroker(folder / "broker").start()
        try:
            kafka = f'[kafka]\nbootstrap = "{broker.bootstrap}"\npartitions = 4\nprefix = "round'
            on_kafka = [suffer("Kafka", folder, each, f'{kafka}{each}"\n', broker) for each in seeds[:rounds]]
        finally:
            broker.stop()
        totals = [sum(counts, Counter()) for counts in (embedded, on_kafka)]
    print("embedded    Kafka")
    for what in sorted(both := sum(totals, Counter())):
        print(*(f"{counts[what]:8}" for counts in totals), what)
    return int(bool(both["rows that differ"] or both["lakes that broke off"]))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
