"""Jobs that are resized and requeued within seconds, told by any of Slurm's sources in any order."""

import json
import re
from dataclasses import dataclass, replace
from itertools import pairwise
from random import Random

import pytest

from jobtide.model.rows import gpus_of
from tests.schedulers.test_slurm_kinds import Sized, merged
from tests.support.simulation import SACCT_HEADER, T0, captured, controller_log, iso

STEPS = (0, 1, 3, 20)


@dataclass
class Run:
    whole: Sized
    resizes: list[int]

    def at(self, now):
        kept = 4 - sum(at <= now for at in self.resizes)
        return replace(self.whole, gpus={f"g{number}": [0] for number in range(kept)})

    def parts(self):
        """As accounting has them."""
        edges = [self.whole.start, *self.resizes, self.whole.end]
        for index, (start, end) in enumerate(pairwise(edges)):
            outcome = "RESIZING" if index < len(self.resizes) else self.whole.outcome
            gpus = {f"g{number}": [0] for number in range(4 - index)}
            submit = start if index else self.whole.submit
            yield replace(self.whole, submit=submit, start=start, end=end, outcome=outcome, gpus=gpus)


def story(pick, steps=STEPS):
    """It begins on a whole minute, as the times of a table that a spreadsheet has saved do."""
    now, runs, count = T0, [], pick.choice([1, 2, 2, 3])
    for restarts in range(count):
        times = [now, now + pick.choice([1, 10, steps[-2]] if restarts else [0, 1, 10])]
        for _ in range(pick.choice([1, 2, 2, 3, 4])):
            times.append(times[-1] + pick.choice(steps))
        submit, start, *resizes, end = times
        runs.append(
            Run(Sized(7, submit, start, end, "REQUEUED" if restarts < count - 1 else "COMPLETED", restarts), resizes)
        )
        now = end + pick.choice([1, 2])
    return runs


def polls(runs, pick):
    for now in range(T0 + pick.randint(0, 6), runs[-1].whole.end + 10, pick.choice([2, 7, 15])):
        for run in (run for run in runs if run.whole.is_listed(now)):
            yield now, run.at(now), max((at for at in run.resizes if at <= now), default=0)


def sources(runs, pick):
    def record(now, job, resized_at):
        resize = f"   ResizeTime={iso(resized_at)}\n" if resized_at else ""
        return captured(now) + job.record(now).replace("   StartTime=", f"{resize}   StartTime=")

    def document(now, job, resized_at):
        return (
            f"{captured(now)}{json.dumps({'errors': [], 'jobs': [job.as_json(now) | {'resize_time': resized_at}]})}\n"
        )

    def completion(run, part):
        start = part.end if part.outcome == "RESIZING" else part.start
        line = replace(part, submit=run.whole.submit, start=start).jobcomp_line()
        return line.replace("ProcCnt=4", f"ProcCnt={4 * len(part.nodes)}")

    return {
        "text": "".join(record(*poll) for poll in polls(runs, pick)),
        "json": "".join(document(*poll) for poll in polls(runs, pick)),
        "sacct": SACCT_HEADER + "".join(part.sacct_row() for part in records(runs)),
        "jobcomp": "".join(completion(run, part) for run in runs for part in run.parts()),
        "log": controller_log([run.at(0) for run in runs]),
    }


def records(runs):
    """A record takes the place of an earlier one with its submit time."""
    return {part.submit: part for run in runs for part in run.parts()}.values()


@pytest.mark.parametrize("first_seed", range(0, 300, 100))
def test_no_second_is_billed_twice_and_accounting_gives_each_its_size(tmp_path, first_seed):
    for seed in range(first_seed, first_seed + 100):
        pick = Random(seed)
        runs = story(pick)
        texts = sources(runs, pick)
        order = [name for name in pick.sample(list(texts), pick.randint(1, 5)) if texts[name]]
        rows = [row for row in merged(tmp_path, *map(texts.get, order)).rows.values() if row["run_seconds"]]
        found = sorted(
            (row["started_at"] // 1000, row["ended_at"] // 1000, row["cpus"]) for row in rows if row["ended_at"]
        )
        assert all(earlier[1] <= later[0] for earlier, later in pairwise(found)), (seed, order)
        if "sacct" in order:
            wanted = [(part.start, part.end, 4 * len(part.nodes)) for part in records(runs) if part.end > part.start]
            assert found == wanted, (seed, order)


def test_an_export_that_is_cut_to_the_minute_is_off_by_at_most_a_minute_a_run(tmp_path):
    for seed in range(60):
        pick = Random(seed)
        runs, late = story(pick, (*STEPS, 45, 200, 3000)), pick.choice([0, 7, 30, 55])
        parts = [replace(p, submit=p.submit + late, start=p.start + late, end=p.end + late) for p in records(runs)]
        exact = SACCT_HEADER + "".join(part.sacct_row() for part in parts)
        cut = re.sub(r"(T\d\d:\d\d):\d\d", r"\1:00", exact)
        for order in ([cut], [cut, exact], [exact, cut]):
            dated = (captured(T0 + 86400 * day) + text for day, text in enumerate(order, 1))
            rows = merged(tmp_path, *dated).rows.values()
            assert all(row["ended_at"] for row in rows), seed
            error = sum(row["run_seconds"] for row in rows) - sum(part.end - part.start for part in parts)
            assert abs(error) <= 60 * len(runs), seed


def test_a_resize_that_accounting_has_missed_is_taken_from_another_source(tmp_path):
    for seed in range(80):
        pick, outcome = Random(seed), ("COMPLETED", "NODE_FAIL")[seed % 2]
        run = Run(Sized(7, T0, T0 + 10, T0 + 100 + pick.choice([20, 40]), outcome, 0), [T0 + 100])
        texts = sources([run], pick) | {"sacct": SACCT_HEADER + run.at(T0 + 100).sacct_row()}
        order = ["sacct", *pick.sample(["text", "json", "jobcomp"], pick.randint(1, 3))]
        order += ["log"] * (order == ["sacct", "jobcomp"])  # jobcomp gives no start for a part that ends in a resize
        pick.shuffle(order)
        rows = [row for row in merged(tmp_path, *map(texts.get, order)).rows.values() if row["run_seconds"]]
        found = sorted(
            (row["started_at"] // 1000, row["ended_at"] // 1000, row["cpus"], len(gpus_of(row))) for row in rows
        )
        parts = [part for part in run.parts() if part.end > part.start]
        assert found == [(each.start, each.end, 4 * len(each.nodes), len(each.nodes)) for each in parts], (seed, order)
