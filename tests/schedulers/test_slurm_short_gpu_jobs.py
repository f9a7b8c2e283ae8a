"""The indices of GPU jobs that no poll of the queue saw running."""

import asyncio
from dataclasses import replace
from itertools import permutations

import pytest

from jobtide.model.rows import gpus_of
from jobtide.schedulers.slurm.awaited import Awaited
from jobtide.schedulers.slurm.missed_gpus import MissedGpus
from jobtide.schedulers.slurm.queue_poll import QueuePoll
from jobtide_connectors.capture import Capture
from jobtide_connectors.poll import Answer, Poll
from jobtide_connectors.poller import Poller
from jobtide_connectors.spool import Spool
from tests.schedulers.test_slurm_kinds import merged
from tests.schedulers.test_slurm_preset import Model
from tests.support.simulation import T0, Attempt, captured, queue_table, sacct

SHORT = Attempt(9, T0, T0 + 35, T0 + 55, "FAILED", gpus={"g1": [2]})


def other(job_id, indices, start=0, end=None):
    return Attempt(job_id, T0, T0 + start, end and T0 + end, gpus={"g1": indices})


def nodes(jobs, now):
    def record(node):
        used = sorted(index for job in jobs if job.state(now) == "RUNNING" for index in job.gpus.get(node, ()))
        return (
            f"NodeName={node} Arch=x86_64 CoresPerSocket=4 \n   CPUAlloc=0 CPUTot=8\n   Gres=gpu:a100:4(S:0-1)\n"
            f"   GresDrain=N/A\n   GresUsed=gpu:a100:{len(used)}(IDX:{','.join(map(str, used)) or 'N/A'})\n\n"
        )

    return record("g1") + record("g2")


def found_by_the_preset(jobs):
    """The queue is polled at 30 s and 60 s, and the nodes between."""
    slurm, missed = Model(jobs), MissedGpus()
    slurm.custom_polls["slurm-queue"] = QueuePoll(slurm, Awaited(), missed)
    slurm.poll("slurm-queue", 30)
    missed.see_nodes(nodes(jobs, T0 + 45), T0 + 45, T0 + 45.2)
    assert len(slurm.poll("slurm-queue", 60)) == 1
    held = [event for event in slurm.of("gres.allocated") if event["job_id"] == "9"]
    return {event["node"]: event["indices"] and list(event["indices"]) for event in held}


@pytest.mark.parametrize(
    "jobs",
    [
        [SHORT],
        [SHORT, other(1, [0, 3])],
        [SHORT, other(1, [2], end=33)],
        [replace(SHORT, end=T0 + 36), other(1, [0, 1]), other(2, [3], end=50)],
        [replace(SHORT, end=T0 + 35, gpus={"g1": [0, 1, 2, 3]})],
        [replace(SHORT, gpus={"g1": [1], "g2": [0, 3]})],
    ],
    ids=["alone", "beside another", "after another", "the only free one", "a whole node", "two nodes"],
)
def test_the_gpus_that_only_this_job_can_have_had_are_its_own(jobs):
    assert found_by_the_preset(jobs) == jobs[0].gpus


@pytest.mark.parametrize(
    "jobs",
    [
        [replace(SHORT, end=T0 + 40)],
        [SHORT, other(1, [0], 40, 50)],
        [replace(SHORT, end=T0 + 45), other(1, [0], 44, 50)],
        [replace(SHORT, end=T0 + 36), other(1, [0, 1]), other(2, [2], end=35)],
    ],
    ids=["unseen", "beside another short one", "ended as the nodes were polled", "after another"],
)
def test_no_index_is_guessed(jobs):
    assert found_by_the_preset(jobs) == {"g1": None}


def test_a_job_that_is_first_seen_stopped_gets_its_indices():
    class Stopped(Model):
        def squeue(self, options):
            return super().squeue(options).replace("RUNNING", "STOPPED")

    slurm = Stopped([other(1, [2])])
    slurm.poll("slurm-queue", 30)
    assert [list(event["indices"]) for event in slurm.of("gres.allocated")] == [[2]]


def test_a_poll_with_a_lag_waits_longer_once(tmp_path):
    class Lagging(Poll):
        lag = 0.5

        async def poll(self, now, span):
            return Answer(b"")

    poller = Poller(Capture(kind="tick", source="nodes"), Spool(tmp_path / "spool.sqlite", 1 << 20), Lagging(), 3000)
    assert [round(asyncio.run(poller.step(last=False)), -2) for _ in range(2)] == [4500, 3000]


def hook(job, *, late=0):
    said = f"slurm-gpus {job.start + late} {job.job_id} {job.restarts}"
    return "".join(f"{said} {node} {','.join(map(str, indices))}\n" for node, indices in job.gpus.items())


def held(merge):
    gpus = ((row["attempt"], gpu) for row in merge.rows.values() for gpu in gpus_of(row))
    found = [(n, gpu["node"], gpu["gres_type"], gpu["gpu_index"], round(gpu["gpu_hours"] * 3600)) for n, gpu in gpus]
    return sorted(found, key=str)


def test_the_hook_gives_each_run_its_own_indices_in_any_order(tmp_path):
    first = replace(SHORT, outcome="REQUEUED", gpus={"g1": [2], "g2": [0]})
    second = Attempt(9, first.end + 1, T0 + 70, T0 + 75, restarts=1, gpus={"g1": [3]})
    poll = captured(T0 + 90) + queue_table([second], T0 + 90)
    for order in permutations([hook(first) + hook(second, late=1), sacct([first, second]), poll]):
        wanted = [(0, "g1", "a100", 2, 20), (0, "g2", "a100", 0, 20), (1, "g1", "a100", 3, 5)]
        assert held(merged(tmp_path, *order)) == wanted


def test_the_hooks_lines_wait_across_a_restart(tmp_path):
    merge = merged(tmp_path, hook(SHORT))
    assert not merge.events
    merge.restart()
    assert held(merged(tmp_path, sacct([SHORT]), into=merge)) == [(0, "g1", "a100", 2, 20)]


@pytest.mark.parametrize("said", [{"g1": [0, 1]}, {"g2": [0]}])
def test_lines_that_do_not_fit_the_allocation_change_nothing(tmp_path, said):
    assert held(merged(tmp_path, sacct([SHORT]), hook(replace(SHORT, gpus=said)))) == [(0, "g1", "a100", None, 20)]
