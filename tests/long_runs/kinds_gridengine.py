"""Seeded random workloads of every kind of job on a real Grid Engine, across one of its midnights.

    python -m tests.long_runs.kinds_gridengine [--first 0] [--seeds 20] [--per-lab 4] [--keep FOLDER]

The seeds of a lab act in rounds. After each round, the running pipeline must come to agree with qstat and qhost. At the
end, its lake and one lake for each of the scheduler's files must agree with the scheduler's records.
"""

import argparse
import fcntl
import re
import shutil
import subprocess
import sys
import threading
import time
from collections import Counter, defaultdict
from pathlib import Path
from random import Random
from typing import NamedTuple

from tests.e2e.test_live_htcondor_and_gridengine import TROUBLES, running
from tests.support.auditing import audit
from tests.support.kit import Site

MIDNIGHT = 130  # seconds after the lab is started; only a job that has run for a minute by then gets a record
ROUNDS_BEFORE, ROUNDS_AFTER = 4, 2
TRIES = 3
GPUS = 60  # on each of two hosts
LAG = 3  # seconds by which a log or a poll may differ from accounting
SPREAD = "for host in 1 2; do SGE_EXECD_PORT=651$host qrsh -inherit gpu0$host '{}' & done; wait"
KINDS = {  # the options of qsub, and the script; WAIT lasts until a later round
    "serial": ("-q gpu.q", "WAIT"),
    "short": ("-q gpu.q -l gpu=1", "exit 3"),
    "gpu": ("-q gpu.q -l gpu=2", "WAIT"),
    "smp": ("-q gpu.q -pe smp 3 -l gpu=1", "WAIT"),
    "loose": ("-q gpu.q -pe mpi 2-4 -l gpu=1", "WAIT"),
    "tight": ("-q gpu.q -pe tight 4 -l gpu=1", SPREAD.format("head -c 30M /dev/zero | cksum; WAIT")),
    "array": ("-q gpu.q -t 1-5:2 -tc 2 -l gpu=1", "WAIT"),
    "checkpointed": ("-q gpu.q -ckpt moved", "WAIT"),
    "asks_again": ("-q gpu.q -l gpu=1", "test $RESTARTED = 1 || { sleep 3; exit 99; }; WAIT"),
    "error": ("-q gpu.q", "sleep 2; exit 100"),
    "no_folder": ("-q gpu.q -wd /missing", "true"),
    "limit": ("-q gpu.q -l h_rt=4,gpu=1", "sleep 600"),
    "held": ("-q gpu.q -h", "WAIT"),
    "exclusive": ("-q cpu.q -l exclusive=true", "sleep 3"),
    "subordinate": ("-q low.q -l gpu=1", "WAIT"),
    "superior": ("-q high.q", "sleep 7"),
    "reserved": ("-ar 1", "sleep 2"),
    "interactive": ("-q gpu.q -l gpu=1", "sleep 3"),
}
ACTIONS = ("qmod -sj", "qmod -sj", "qmod -rj", "qdel", "qdel -f")
LIVE = """
SELECT display_id, state, cpus FROM jobs WHERE state IN ('RUNNING', 'SUSPENDED')
UNION ALL SELECT display_id, state, 0 FROM jobs WHERE state = 'PENDING' AND reason IS DISTINCT FROM 'Error'
UNION ALL SELECT 'GPUs', 'held', count(*) FROM gpu_allocations WHERE released_at IS NULL
"""
RUNS = """
SELECT
    display_id, epoch(started_at)::BIGINT, epoch(ended_at)::BIGINT, user_name, account, cpus, jobs.gpus,
    coalesce(cpu_seconds, 0), state, run_seconds,
    (SELECT coalesce(sum(gpu_hours), 0) * 3600 FROM gpu_allocations held WHERE held.run_key = jobs.run_key)
FROM jobs WHERE started_at IS NOT NULL ORDER BY ALL
"""


class Run(NamedTuple):
    job_id: str
    start: int
    end: int
    user: str
    project: str
    slots: int
    gpus: int
    cpu_seconds: float
    states: tuple[str, ...]  # those that its record allows
    is_timed: bool  # by accounting


class Cell:
    def __init__(self, lab, unit):
        self.lab, self.unit, self.counts = lab, unit, Counter()
        self.common = lab.folder / "sge/default/common"
        self.gates, self.sessions, self.samples = {}, [], []
        self.queue_suspensions = []  # the times between which each was ordered
        self.sent_at = defaultdict(list)  # when the master sent each job to a host
        self.unrecorded = set()  # the jobs of which accounting has only the tasks
        self.is_over = threading.Event()

    def root(self, command):
        """An operator's command may come too late for its job, so it may fail."""
        run = subprocess.run([self.lab.folder / "bin/lab", "sh", "-c", command], capture_output=True, text=True)
        return run.stdout

    def configure(self):
        edit = "| sed -E '{}' >/tmp/object; qconf {} /tmp/object".format
        checkpoint = ["ckpt_name moved", "interface userdefined", "ckpt_dir /tmp", "signal none", "when xr"]
        checkpoint += [f"{name}_command none" for name in ("ckpt", "migr", "restart", "clean")]
        commands = [
            "qconf -sc "
            + edit(f"s/^gpu .*/gpu gpu INT <= YES {self.unit} 0 0\\nexclusive x BOOL EXCL YES YES 0 0/", "-Mc"),
            "qconf -sp mpi " + edit("s/mpi/tight/; s/(control_slaves).*/\\1 TRUE/; s/(first_task).*/\\1 FALSE/", "-Ap"),
            "printf '{}\\n' >/tmp/object; qconf -Ackpt /tmp/object".format("\\n".join(checkpoint)),
            "qconf -sq cpu.q " + edit("s/cpu.q/low.q/; s/cpu01/gpu01/", "-Aq"),
            "qconf -sq low.q " + edit("s/low.q/high.q/; s/(subordinate_list).*/\\1 low.q=1/", "-Aq"),
            "qconf -aattr exechost complex_values exclusive=true cpu01",
            f"qconf -mattr exechost complex_values gpu={GPUS} gpu01 gpu02",
            "qconf -aattr queue pe_list tight gpu.q; qconf -aattr queue ckpt_list moved gpu.q",
            "qconf -mattr queue slots 90 gpu.q; qconf -mattr queue rerun TRUE gpu.q low.q",
            "mkdir -m 1777 /tmp/other; qconf -mattr queue tmpdir /tmp/other gpu.q@gpu02",  # the hosts share /tmp
            "qconf -sq low.q " + edit("s/low.q/reserved.q/", "-Aq"),
            "for user in ana bo cy; do qconf -au $user arusers; done",
            "until qrsub -d 3600 -q reserved.q -u ana,bo,cy; do sleep 1; done",
        ]
        self.lab("root", "sh", "-ec", "\n".join(commands), timeout=120)
        for number in range(1, ROUNDS_BEFORE + ROUNDS_AFTER + 1):
            self.gates[number] = (self.lab.folder / f"tmp/gate{number}").open("w")
            fcntl.flock(self.gates[number], fcntl.LOCK_EX)

    def submit(self, random, kind, last_round):
        options, script = KINDS[kind]
        user, project = random.choice(("ana", "bo", "cy")), random.choice(("physics", "bio"))
        options = ["-N", kind, "-P", project, *options.split()]
        script = script.replace("WAIT", f"flock -s /lab/tmp/gate{last_round} true")
        self.counts[kind] += 1
        if kind == "interactive":
            command = [self.lab.folder / "bin/lab-as", user, "qrsh", "-now", "n", *options, script]
            quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
            self.sessions.append(subprocess.Popen(command, **quiet))
            return None
        number = self.lab(user, "qsub", "-terse", "-o", "/dev/null", "-e", "/dev/null", *options, input=script)
        return number.strip().partition(".")[0]

    def queue(self):
        """Returns the letters and the slots of each job and task, from qstat's table, which jobtide does not read."""
        jobs = {}
        for line in self.lab("root", "qstat", "-u", "*", "-g", "d").splitlines()[2:]:
            number, _, _, _, letters, _, _, *rest = line.split()
            slots, *task = [word for word in rest if "@" not in word]
            jobs[".".join([number, *task])] = letters, int(slots)
        return jobs

    def watch_suspensions(self):
        while not self.is_over.wait(0.7):
            # A job on its way to a suspended queue counts too: if it is deleted there, its record starts earlier.
            paused = {job for job, (letters, _) in self.queue().items() if is_paused(letters.replace("t", ""))}
            self.samples.append((time.time(), paused))

    def present(self):
        free = re.findall(r"hc:gpu=([\d.]+)", self.lab("root", "qhost", "-F", "gpu"))
        rows = {("GPUs", "held", 2 * GPUS - round(sum(map(float, free))))}
        for job_id, (letters, slots) in self.queue().items():
            if "E" not in letters:
                state = "SUSPENDED" if is_paused(letters) else "RUNNING" if "r" in letters else "PENDING"
                rows.add((job_id, state, slots if state != "PENDING" else 0))
        return rows

    def compare_now(self):
        deadline, sent = time.monotonic() + 90, Counter()
        while True:
            time.sleep(2.5)
            # A tight job that is rescheduled may never reach its host, and holds its GPUs without having started.
            sent.update(job_id for job_id, (letters, _) in self.queue().items() if "t" in letters)
            for job_id in (each for each, looks in sent.items() if looks == 4):
                self.root(f"qdel -f {job_id}")
                self.counts["stuck on the way to a host"] += 1
                sent[job_id] += 1
            wanted, got = self.present(), set(self.lab.site.values(LIVE))
            if wanted == got:
                self.counts["compared while running"] += len(wanted)
                return []
            if time.monotonic() > deadline:
                print(problem := f"qstat has {sorted(wanted - got)}, and the lake {sorted(got - wanted)}", flush=True)
                return [f"while running: {problem}"]

    def runs(self):
        """Reads accounting. A run that `qmod -rj` ended has no times there, so they are taken from the job's log.

        So are those of a tight job that was deleted as it ended, which may have only the records of its tasks.
        """
        runs, of_tasks, delivered, deleted, last_task = [], defaultdict(float), {}, {}, {}
        untimed = defaultdict(list)
        for line in (self.common / "reporting").read_text().splitlines():
            at, kind, *f = line.split(":") if line[0] != "#" else ("", "")
            if kind == "job_log" and f[1] == "sent":
                self.sent_at[f"{f[2]}.{f[3]}".removesuffix(".0")].append(int(at))
            if kind == "job_log" and f[1] in ("sent", "delivered"):
                # A job that is rescheduled on the way to its host has a record too, but no run.
                delivered[f"{f[2]}.{f[3]}"] = int(at) if f[1] == "delivered" else 0
            elif kind == "job_log" and f[1] == "deleted" and f[6] == "root":
                deleted[f"{f[2]}.{f[3]}"] = int(at)
            elif kind == "acct" and f[11] == "25" and f[12] != "99" and f[41] == "NONE":
                untimed[f"{f[5]}.{f[35]}"].append((delivered[f"{f[5]}.{f[35]}"], int(at)))
            self.counts["records of midnight"] += kind == "acct" and f[11:13] == ["0", "-1"]
        for f in (line.split(":") for line in (self.common / "accounting").read_text().splitlines() if line[0] != "#"):
            job, failed, status = f"{f[5]}.{f[35]}", int(f[11]), int(f[12])
            if f[41] != "NONE":
                of_tasks[job], last_task[job] = of_tasks[job] + float(f[36]), f
                self.counts["records of tasks"] += 1
                continue
            times = (int(f[9]), int(f[10])) if failed != 25 or status == 99 else untimed[job].pop(0)
            states = {24: ("REQUEUED",), 25: ("REQUEUED",), 37: ("TIMEOUT",)}.get(failed, ("FAILED", "CANCELLED"))
            if not failed and not status:
                states = ("COMPLETED",) if float(f[16]) else ("COMPLETED", "CANCELLED")  # after qdel -f, all is 0
            cpu_seconds = float(f[36]) + of_tasks.pop(job, 0)
            if times[0]:
                runs.append(self.run_of(f, times, cpu_seconds, states, is_timed=f[9] != "0"))
        for job in deleted.keys() & of_tasks.keys():
            run = self.run_of(last_task[job], (delivered[job], deleted[job]), 0, ("CANCELLED",), is_timed=False)
            if not any(each.job_id == run.job_id and each.end > run.start for each in runs):
                runs.append(run)
                self.unrecorded.add(run.job_id)
        return runs

    def run_of(self, f, times, cpu_seconds, states, is_timed):
        slots, asked = int(f[34]), re.search(r"gpu=(\d)", f[39])
        gpus = int(asked[1]) * (slots if self.unit == "YES" else 1) if asked else 0
        job_id = f"{f[5]}.{f[35]}".removesuffix(".0")
        return Run(job_id, *times, f[3], f[31], slots, gpus, cpu_seconds, states, is_timed)

    def paused(self, run):
        """Returns the seconds for which qstat showed the run as suspended, and by how much that may be off."""
        total = doubt = 0
        for (before, was), (at, now) in zip(self.samples, self.samples[1:], strict=False):
            inside = max(min(at, run.end) - max(before, run.start), 0)
            total += inside * (run.job_id in was)
            if (run.job_id in was) != (run.job_id in now) and run.start <= at and before <= run.end + LAG:
                doubt += LAG + at - before
        # A job may die of its queue's suspension before qstat has shown it as suspended.
        if any(before - LAG <= run.end <= after + LAG for before, after in self.queue_suspensions):
            doubt += LAG
        return total, doubt


def split_at_requeues(runs, sent_at):
    """A job may outlive `qmod -rj` on its host. Its record then also covers the run that the master saw end."""
    requeued_at = {}
    for run in runs:
        if run.start + LAG < requeued_at.get(run.job_id, 0):
            start = min(at for at in sent_at[run.job_id] if at >= requeued_at[run.job_id])
            run = run._replace(start=start, is_timed=False)
        if not run.is_timed:
            requeued_at[run.job_id] = run.end
        yield run


def is_paused(letters):
    return not set(letters).isdisjoint("sST") and "t" not in letters


def play(cell, seeds, midnight):
    randoms, own, problems = {seed: Random(seed) for seed in seeds}, defaultdict(list), []
    last = ROUNDS_BEFORE + ROUNDS_AFTER
    for number in range(last):
        if number == ROUNDS_BEFORE:
            time.sleep(max(midnight + 8 - time.time(), 0))
            problems += cell.compare_now()
        if number:
            cell.gates[number].close()
        listed = cell.queue()
        for seed, random in randoms.items():
            for job_id, (letters, _) in listed.items():
                if job_id.partition(".")[0] in own[seed]:
                    # The choice does not depend on what else is in the queue.
                    dice = Random(
                        f"{seed} {number} {own[seed].index(job_id.partition('.')[0])} {job_id.partition('.')[2]}"
                    )
                    act(cell, job_id, letters, dice)
            for _ in range(4 if number == 0 else 2):
                until = random.randint(ROUNDS_BEFORE if number == 0 else number + 1, last)
                own[seed].append(cell.submit(random, random.choice(list(KINDS)), until))
        is_suspended = number < last - 1 and Random(f"{seeds[0]} {number}").random() < 0.3 and number > 0
        before = time.time()
        cell.root(f"qmod -{'sq' if is_suspended else 'usq'} gpu.q@gpu02")
        if is_suspended:
            cell.counts["qmod -sq"] += 1
            cell.queue_suspensions.append((before, time.time()))
        problems += cell.compare_now()
    cell.gates[last].close()
    deadline = time.monotonic() + 180
    while listed := cell.queue():
        assert time.monotonic() < deadline, f"these jobs never end: {listed}"
        for job_id, (letters, _) in listed.items():
            for command in (
                words
                for letter, words in (("s", "qmod -usj"), ("E", "qdel"), ("h", "qdel"), ("t", "qdel -f"))
                if letter in letters
            ):
                cell.root(f"{command} {job_id}")
        time.sleep(2)
    return problems + cell.compare_now()


def act(cell, job_id, letters, dice):
    if "s" in letters:
        command = dice.choice(("qmod -usj", "qmod -usj", "qdel", ""))
    elif "E" in letters:
        command = dice.choice(("qmod -cj", "qdel"))
    elif "h" in letters:
        command = dice.choice(("qrls", "qdel"))
    else:
        command = dice.choice(ACTIONS) if dice.random() < 0.3 else ""
    if command:
        cell.counts[command] += 1
        cell.root(f"{command} {job_id}")


def differences(cell, site, runs, *, sees):
    """`sees` says which suspensions the lake's sources show: "all", "logged" or "none"."""
    rows, problems = site.values(RUNS), []
    if sees == "none":
        rows = [row for row in rows if row[0] not in cell.unrecorded]
        runs = [run for run in runs if run.job_id not in cell.unrecorded]
    for run in runs:
        near = [row for row in rows if row[0] == run.job_id and abs(row[1] - run.start) <= LAG * (not run.is_timed)]
        if not near:
            problems.append(f"lacks {run}")
            continue
        rows.remove(row := near[0])
        _, start, end, *owner_and_size, cpu_seconds, state, run_seconds, gpu_seconds = row
        paused, doubt = cell.paused(run) if sees != "none" else (0, 0)
        if sees == "logged" and run.slots > 1:
            doubt += paused  # no record says in which other queues a parallel job has slots
        if sees == "logged" and run.job_id in cell.unrecorded and owner_and_size[2] is None:
            run = run._replace(slots=None, gpus=None)  # unless it ran at midnight, the file has no record of its size
        checks = {
            "end": end and abs(end - run.end) <= LAG * (not run.is_timed),
            "owner and size": owner_and_size == [run.user, run.project, run.slots, run.gpus],
            "state": state in run.states,
            "CPU time": abs(cpu_seconds - run.cpu_seconds) < 0.02 or not run.is_timed,
            "run time": end and abs(run_seconds - (end - start - paused)) <= doubt,
            "GPU time": end and abs(gpu_seconds - (run.gpus or 0) * (end - start)) < 0.01,
        }
        problems += [
            f"{name}: {row}, not {run} less {paused:.0f} s" for name, is_right in checks.items() if not is_right
        ]
        cell.counts["compared at the end"] += 1
        cell.counts["suspended runs"] += sees == "all" and paused > 0
    # A job that cannot start is logged as delivered, and fails at once.
    problems += [
        f"has the further run {row}" for row in rows if not (row[2] and row[2] - row[1] <= LAG and row[8] == "FAILED")
    ]
    problems += [f"trouble: {row}" for row in site.values(TROUBLES)]
    return problems


def one_lab(seeds, keep):
    """Returns None if the workload has crashed Grid Engine's own master, as it sometimes does."""
    midnight = int(time.time()) + MIDNIGHT
    zone = time.strftime("LAB+%H:%M:%S", time.gmtime(midnight))
    with running("gridengine", ("qstat", "qhost", "qacct", "qconf"), TZ=zone) as lab:
        cell = Cell(lab, Random(seeds[0]).choice(("YES", "JOB")))
        cell.configure()
        lab.env |= {"SGE_ROOT": f"{lab.folder}/sge"}
        lab.site.configure('flush = "1s"\n[[source]]\nname = "cell"\npreset = "gridengine"\nevery = "1s"')
        process = lab.site.start(env=lab.env)
        watcher = threading.Thread(target=cell.watch_suspensions)
        watcher.start()
        try:
            problems = play(cell, seeds, midnight)
        except subprocess.CalledProcessError:
            if cell.root("qconf -sh"):
                raise
            print("the master has crashed, so these seeds are run again", flush=True)
            problems = None
        finally:
            cell.is_over.set()
            watcher.join()
            for session in cell.sessions:
                session.kill()
                session.wait()
        if problems is None:
            return None
        time.sleep(4)  # the master writes its files every two seconds
        lab.site.stop(process)
        recorded = cell.runs()
        runs, timed = list(split_at_requeues(recorded, cell.sent_at)), [run for run in recorded if run.is_timed]
        problems += [f"live: {each}" for each in differences(cell, lab.site, runs, sees="all")]
        audited = lab.jobtide("audit", "--output", "json")
        if audited.returncode or "could not be reached" in audited.stderr:
            problems.append(f"audit: {audited.stdout} {audited.stderr}")
        consumables = lab.site.write("qconf", lab("root", "qconf", "-sc"))
        qacct = lab.site.write("qacct", lab("root", "env", "TZ=UTC", "qacct", "-j"))
        for path in (cell.common / "reporting", cell.common / "accounting", qacct):
            (site := Site(lab.site.folder / f"of-{path.name}")).ingest(path, consumables, status=None)
            is_log = path.name == "reporting"
            found = differences(cell, site, runs if is_log else timed, sees="logged" if is_log else "none")
            found += [f"audit: {each}" for each in audit(site)]
            problems += [f"{path.name}: {each}" for each in found]
        if cell.unrecorded:
            print(f"not compared in lakes of accounting alone, which has only their tasks: {sorted(cell.unrecorded)}")
        if not cell.counts["records of midnight"]:
            problems.append("no job ran across midnight: was the machine too busy to start the lab in time?")
        if keep and problems:
            shutil.copytree(lab.site.folder, keep / str(seeds[0]), dirs_exist_ok=True)
            shutil.copytree(cell.common, keep / str(seeds[0]), dirs_exist_ok=True)
    return problems, cell.counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("--first", 0), ("--seeds", 20), ("--per-lab", 4)):
        parser.add_argument(name, type=int, default=default)
    parser.add_argument("--keep", type=Path, help="where to copy the files of a lab that shows a difference")
    options = parser.parse_args()
    seeds, total, failures = range(options.first, options.first + options.seeds), Counter(), 0
    for first in range(0, len(seeds), options.per_lab):
        some = list(seeds[first : first + options.per_lab])
        results = (one_lab(some, options.keep) for _ in range(TRIES))
        problems, counts = next(filter(None, results), (["the master has crashed each time"], Counter()))
        total, failures = total + counts, failures + len(problems)
        print(f"seeds {some}: {len(problems)} differences", *problems, sep="\n  ", flush=True)
    print(", ".join(f"{name}: {count}" for name, count in sorted(total.items())))
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
