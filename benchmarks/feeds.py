"""Seeded feeds of a busy site. Between polls 2% of the jobs move, every clock ticks, and waiting priorities age."""

import random
import re
from collections import deque

import msgspec

from tests.support.simulation import SACCT_HEADER, T0, Attempt, captured, clock, iso

EVERY = 30
MOVING = 0.02
_LIMITS = [86400, 172800, 345600]
_WORDS = ["train", "align", "relax", "sweep", "md", "fit", "render", "scan", "infer", "merge"]


class Cluster:
    """Jobs are submitted, start, end and are purged at the same rate, so the queue keeps its size."""

    def __init__(self, size, seed=1, start=T0, running=None):
        self.random, self.now, self.last_id = random.Random(seed), start, 1_000_000
        self.templates = {}
        self.step = max(round(size * MOVING / 3), 1)
        self.ended = deque(self._end(self._start(self.submit(86400))) for _ in range(min(10 * self.step, size // 5)))
        self.running = [self._start(self.submit(86400)) for _ in range(running or size // 2)]
        self.waiting = [self.submit(86400) for _ in range(size - len(self.ended) - len(self.running))]

    def submit(self, within=EVERY):
        self.last_id += 1
        pick, user = self.random, self.random.randrange(400)
        node, first = f"gpu{pick.randrange(2000):04}", pick.randrange(4)
        return Attempt(
            self.last_id,
            self.now - pick.randrange(within),
            name=f"{pick.choice(_WORDS)}_{pick.randrange(10_000)}",
            user=f"user{user:03}",
            account=f"project{user % 60:02}",
            limit=pick.choice(_LIMITS),
            gpus={node: list(range(first, first + pick.choice([1, 1, 2, 4])))} if pick.random() < 0.3 else {},
        )

    def advance(self):
        self.now += EVERY
        for _ in range(self.step):
            self.ended.popleft()
            self.ended.append(self._end(self._take(self.running)))
            self.running.append(self._start(self._take(self.waiting), EVERY))
            self.waiting.append(self.submit())

    def poll(self):
        jobs = sorted([*self.ended, *self.running, *self.waiting], key=lambda job: job.job_id)
        self.templates = {job.job_id: self._template(job) for job in jobs}
        now, soon, records = self.now, iso(self.now + 600), []
        ends = {limit: iso(now + 600 + limit) for limit in _LIMITS}
        stamp = iso(now)
        for job in jobs:
            state, template = self.templates[job.job_id]
            if state == "PENDING":
                template %= (1000 + (now - job.submit) // 10, soon, ends[job.limit], stamp)
            elif state == "RUNNING":
                template %= clock(now - job.start)
            records.append(template)
        return captured(now) + "".join(records)

    def json_poll(self, padding):
        """`padding` is a real record, for the fields that jobtide does not read."""
        jobs = sorted([*self.ended, *self.running, *self.waiting], key=lambda job: job.job_id)
        reply = msgspec.json.encode({"errors": [], "jobs": [padding | job.as_json(self.now) for job in jobs]})
        return captured(self.now).encode() + msgspec.json.format(reply, indent=3) + b"\n"

    def _template(self, job):
        """The job's record with holes for what ticks: much quicker than writing it anew for each poll."""
        state, known = job.state(self.now), self.templates.get(job.job_id)
        if known and known[0] == state:
            return known
        ticking = {"PENDING": "Priority|StartTime|EndTime|LastSchedEval", "RUNNING": "RunTime"}.get(state, "-")
        return state, re.sub(rf" ({ticking})=\S+", r" \1=%s", job.record(self.now))

    def polls(self, count):
        for _ in range(count):
            yield self.poll()
            self.advance()

    def accounting(self, count):
        """A year of `sacct -P`, each job with its batch step."""
        yield SACCT_HEADER
        for _ in range(count):
            self.now += max(365 * 86400 // count, 1)
            yield self._end(self._start(self.submit(86400))).sacct_row()

    def _take(self, jobs):
        place = self.random.randrange(len(jobs))
        jobs[place], jobs[-1] = jobs[-1], jobs[place]
        return jobs.pop()

    def _start(self, job, within=86400):
        job.start = self.random.randint(max(job.submit, self.now - within + 1), self.now)
        return job

    def _end(self, job):
        job.end = self.random.randint(max(job.start, self.now - EVERY + 1), self.now)
        job.outcome = self.random.choices(["COMPLETED", "FAILED", "CANCELLED", "TIMEOUT"], [85, 8, 5, 2])[0]
        return job


def write_accounting(path, jobs):
    with path.open("w") as file:
        file.writelines(Cluster(10).accounting(jobs))
    return path
