"""Checkpoints hold what has changed, and the state comes back whole from them."""

import random

from jobtide.changes import job_store
from jobtide.core.cluster import Ports
from jobtide.core.processor import Processor
from jobtide.kafka import checkpoint
from jobtide_connectors.capture import Capture
from tests.support.simulation import T0, Attempt, queue_table


def poll(processor, jobs, at, cluster="a"):
    data, times = queue_table(jobs, T0 + at).encode(), {"captured_at": T0 + at, "read_at": T0 + at, "timed": True}
    return processor.handle(Capture(kind="snapshot", cluster=cluster, data=data, **times))


def test_a_checkpoint_costs_what_has_changed_and_not_what_is_listed():
    sizes = []
    for listed in (1000, 12_000):
        jobs, processor = [Attempt(n, T0, T0 + 40 if n <= 100 else None) for n in range(1, listed)], Processor()
        poll(processor, jobs, 30)
        whole = processor.checkpoint()
        poll(processor, jobs, 60)
        changes = processor.checkpoint()
        assert whole.is_whole and not changes.is_whole
        assert not poll(Processor(whole.data, changes.data), jobs, 90)
        sizes.append((len(whole.data), len(changes.data)))
    assert sizes[1][0] > 8 * sizes[0][0] and sizes[1][1] < 1.2 * sizes[0][1]


def test_a_restart_after_any_checkpoint_changes_no_event_while_jobs_are_shelved(monkeypatch):
    monkeypatch.setattr(job_store, "CACHE", 5)
    pick = random.Random(1)
    times = [sorted(pick.sample(range(T0, T0 + 3000), 3)) for _ in range(150)]
    jobs = [Attempt(n, submit, start, end) for n, (submit, start, end) in enumerate(times, 1)]
    steady, restarted, chain, longest = Processor(), Processor(ports=(ports := Ports())), [], 0
    for at in range(0, 3600, 30):
        for cluster in "ab" if at > 900 else "a":
            assert poll(restarted, jobs, at, cluster) == poll(steady, jobs, at, cluster)
        data, is_whole = restarted.checkpoint()
        chain = [data] if is_whole else [*chain, data]
        restarted, longest = Processor(*chain, ports=ports), max(longest, len(chain))
    late = [poll(each, jobs, 1500) for each in (restarted, steady)]
    assert late[0] == late[1] and not [event for event in late[0] if event["type"] == "job.seen"] and 3 < longest < 60


def test_a_changelog_gives_the_newest_chain_that_is_whole():
    first, table = checkpoint.records(0, 10, b"whole", None)
    second, more = checkpoint.records(0, 20, b"changes", first)
    _, cut = checkpoint.records(0, 30, bytes(2_000_000), second)
    _, orphan = checkpoint.records(0, 40, b"of a frozen worker, whose whole checkpoint was removed", "0123")
    _, other = checkpoint.records(1, 50, b"of another partition", None)
    assert checkpoint.newest(0, table | more | dict(list(cut.items())[1:]) | orphan | other) == (
        20,
        [b"whole", b"changes"],
    )
    assert checkpoint.newest(0, more | orphan) == (0, [])
