"""A model Slurm site: true job histories, and what each of Slurm's voices would print of them."""

import json
from dataclasses import dataclass, field
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

T0 = 1_740_819_600  # 2025-03-01T09:00:00Z
SACCT_HEADER = "JobID|JobIDRaw|JobName|User|Account|Partition|State|ExitCode|Submit|Start|End|Timelimit|NodeList|AllocTRES|MaxRSS\n"
QUEUE_HEADER = (
    "TIME START_TIME END_TIME STATE JOBID JOBID SUBMIT_TIME ELIGIBLE_TIME RESTART_COUNT EXIT_CODE TIME_LIMIT NODELIST"
    " TASKS TRES_ALLOC UID USER QOS PARTITION RESERVATION ACCOUNT TRES_PER_JOB TRES_PER_NODE TRES_PER_SOCKET TRES_PER_TASK"
    " REASON WCKEY NAME\x1e\n"
).replace(" ", "\x1f")


def iso(at, zone=UTC):
    return "Unknown" if at is None else datetime.fromtimestamp(at, zone).strftime("%Y-%m-%dT%H:%M:%S")


def utc(at):
    return None if at is None else f"{iso(at)}Z"


def clock(seconds):
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def captured(at, zone=UTC):
    return f"captured {datetime.fromtimestamp(at, zone):%a %b %e %H:%M:%S %Z %Y}\n\n"


@dataclass
class Attempt:
    job_id: int
    submit: int = T0
    start: int | None = None
    end: int | None = None
    outcome: str = "COMPLETED"
    restarts: int = 0
    name: str = "fold"
    user: str = "ana"
    account: str = "physics"
    partition: str = "gpu"
    limit: int = 7200
    reason: str = "Priority"
    gpus: dict[str, list[int]] = field(default_factory=dict)  # device indices by node
    comment: str | None = None

    @property
    def nodes(self):
        return list(self.gpus) or ["cpu01"]

    @property
    def exit_code(self):
        return 3 if self.outcome == "FAILED" else 0

    @property
    def gpu_count(self):
        return sum(map(len, self.gpus.values()))

    @property
    def tres(self):
        gpus = f",gres/gpu={self.gpu_count},gres/gpu:a100={self.gpu_count}" if self.gpus else ""
        return f"cpu=4,mem=8G,node={len(self.nodes)},billing=4{gpus}"

    def state(self, now):
        if self.end is not None and now >= self.end:
            return self.outcome
        return "RUNNING" if self.start is not None and now >= self.start else "PENDING"

    def is_listed(self, now, min_job_age=300):
        kept = 0 if self.outcome == "REQUEUED" else min_job_age
        return self.submit <= now and (self.end is None or now < self.end + kept)

    def devices(self, node, now):
        held = self.gpus.get(node) if self.state(now) == "RUNNING" else None
        return f"gpu:a100:{len(held)}(IDX:{','.join(map(str, held))})" if held else ""

    def printed_times(self, now):
        """With the forecasts, and the start that a job cancelled while waiting is given."""
        state = self.state(now)
        if state == "PENDING":
            return now + 600, now + 600 + self.limit
        return (self.start, self.start + self.limit) if state == "RUNNING" else (self.start or self.end, self.end)

    def record(self, now, zone=UTC):
        state, (start, end) = self.state(now), self.printed_times(now)
        ran, waiting = state != "PENDING" and self.start is not None, state == "PENDING"
        rows = "".join(f"     Nodes={n} CPU_IDs=0-3 Mem=8192 GRES={self.devices(n, now)}\n" for n in self.nodes if ran)
        comment = f"   Comment={self.comment} \n" if self.comment else ""
        return (
            f"JobId={self.job_id} JobName={self.name}\n"
            f"   UserId={self.user}(7001) GroupId=lab(7000) MCS_label=N/A\n"
            f"   Priority={1000 + ((now if waiting else start) - self.submit) // 10} Nice=0 Account={self.account} QOS=normal\n"
            f"   JobState={state} Reason={self.reason if waiting else 'None'} Dependency=(null)\n"
            f"   Requeue=1 Restarts={self.restarts} BatchFlag=1 Reboot=0 ExitCode={self.exit_code * (state == 'FAILED')}:0\n"
            "   DerivedExitCode=0:0\n"
            f"   RunTime={clock(min(now, self.end or now) - start if ran else 0)} TimeLimit={clock(self.limit)} TimeMin=N/A\n"
            f"   SubmitTime={iso(self.submit, zone)} EligibleTime={iso(self.submit, zone)}\n"
            f"   AccrueTime={iso(self.submit, zone)}\n"
            f"   StartTime={iso(start, zone)} EndTime={iso(end, zone)} Deadline=N/A\n"
            f"   SuspendTime=None SecsPreSuspend=0 LastSchedEval={iso(now if waiting else start, zone)} Scheduler=Main\n"
            f"   Partition={self.partition} AllocNode:Sid=login01:{40000 + self.job_id % 9973}\n"
            "   ReqNodeList=(null) ExcNodeList=(null)\n"
            f"   NodeList={','.join(self.nodes) if ran else ''}\n"
            f"   NumNodes={len(self.nodes)} NumCPUs=4 NumTasks=1 CPUs/Task=4 ReqB:S:C:T=0:0:*:*\n"
            f"   ReqTRES={self.tres}\n"
            f"   AllocTRES={self.tres if ran else '(null)'}\n"
            f"   Socks/Node=* NtasksPerN:B:S:C=0:0:*:* CoreSpec=*\n{rows}"
            "   MinCPUsNode=4 MinMemoryNode=8G MinTmpDiskNode=0\n"
            "   Features=(null) DelayBoot=00:00:00\n"
            "   OverSubscribe=OK Contiguous=0 Licenses=(null) Network=(null)\n"
            f"   Command=/home/{self.user}/runs/{self.job_id}/run.sh\n"
            f"   WorkDir=/home/{self.user}/runs/{self.job_id}\n{comment}"
            f"   StdErr=/home/{self.user}/runs/{self.job_id}/slurm-{self.job_id}.out\n"
            "   StdIn=/dev/null\n"
            f"   StdOut=/home/{self.user}/runs/{self.job_id}/slurm-{self.job_id}.out\n"
            "   Power=\n\n"
        )

    def as_json(self, now):
        state, (start, end) = self.state(now), self.printed_times(now)
        ran = state != "PENDING" and self.start is not None
        return {
            "job_id": self.job_id,
            "name": self.name,
            "user_name": self.user,
            "account": self.account,
            "partition": self.partition,
            "qos": "normal",
            "job_state": state,
            "restart_cnt": self.restarts,
            "state_reason": self.reason if state == "PENDING" else "None",
            "time_limit": self.limit // 60,
            "submit_time": self.submit,
            "start_time": start,
            "end_time": end,
            "suspend_time": 0,
            "pre_sus_time": 0,
            "nodes": ",".join(self.nodes) if ran else "",
            "tres_req_str": self.tres,
            "exit_code": self.exit_code << 8 if state == "FAILED" else 0,
            "gres_detail": [self.devices(node, now) for node in self.gpus if state == "RUNNING"],
        }

    def queue_row(self, now, display_id=None):
        """As the preset's squeue prints it."""
        state, (start, end) = self.state(now), self.printed_times(now)
        ran = state != "PENDING" and self.start is not None
        cells = (
            *(clock(min(now, self.end or now) - start if ran else 0), start, end, state),
            *(self.job_id, display_id or self.job_id, self.submit, self.submit, self.restarts),
            *(f"{self.exit_code * (state == 'FAILED')}:0", clock(self.limit), ",".join(self.nodes) * ran, 1, self.tres),
            *(7001, self.user, "normal", self.partition, "(null)", self.account, "N/A", "N/A", "N/A", "N/A"),
            *(self.reason if state == "PENDING" else "None", "(null)", self.name),
        )
        return "\x1f".join(map(str, cells)) + "\x1e\n"

    def detail_row(self, now):
        devices = "".join(f"\x1f{node}\x1f{self.devices(node, now)}" for node in self.gpus)
        return f"DETAIL\x1f{self.job_id}\x1f0\x1f0{devices}\x1e\n" if self.gpus and self.state(now) == "RUNNING" else ""

    def sacct_row(self):
        ran = self.start is not None
        times = f"{iso(self.submit)}|{iso(self.start) if ran else 'None'}|{iso(self.end)}"
        nodes = ",".join(self.nodes) if ran else "None assigned"
        rest = f"{self.outcome}|{self.exit_code}:0|{times}|{clock(self.limit)}|{nodes}|{self.tres}"
        step = f"{self.job_id}.batch|{self.job_id}.batch|batch||{self.account}||{rest}|{1000 + self.job_id % 999}K\n"
        return (
            f"{self.job_id}|{self.job_id}|{self.name}|{self.user}|{self.account}|{self.partition}|{rest}|\n{step * ran}"
        )

    def jobcomp_line(self):
        ran = self.start is not None
        return (
            f"JobId={self.job_id} UserId={self.user}(7001) GroupId=lab(7000) Name={self.name}"
            f" JobState={'PENDING' if self.outcome == 'REQUEUED' else self.outcome} Partition={self.partition}"
            f" TimeLimit={self.limit // 60} StartTime={iso(self.start or self.end)} EndTime={iso(self.end)}"
            f" NodeList={','.join(self.nodes) if ran else '(null)'} NodeCnt={len(self.nodes) * ran} ProcCnt={4 * ran}"
            f" WorkDir=/home/{self.user} ReservationName= Tres={self.tres} Account={self.account} QOS=normal WcKey="
            f" Cluster=lab SubmitTime={iso(self.submit)} EligibleTime={iso(self.submit)} DerivedExitCode=0:0"
            f" ExitCode={self.exit_code}:0 \n"
        )

    def log_lines(self):
        job = f"JobId={self.job_id}"
        # The line of a submission is sometimes written in the next second.
        late = self.job_id % 2 and not self.restarts and self.submit < (self.start or self.end)
        yield (
            self.submit + late,
            f"Requeuing {job}" if self.restarts else f"_slurm_rpc_submit_batch_job: {job} InitPrio=1 usec=9",
        )
        if self.start is not None:
            yield (
                self.start,
                f"sched: Allocate {job} NodeList={','.join(self.nodes)} #CPUs=4 Partition={self.partition}",
            )
        endings = {
            "COMPLETED": f"_job_complete: {job} WEXITSTATUS 0",
            "FAILED": f"_job_complete: {job} WEXITSTATUS 3",
            "TIMEOUT": f"Time limit exhausted for {job}",
            "CANCELLED": f"_slurm_rpc_kill_job: REQUEST_KILL_JOB {job} uid 7001",
        }
        if self.outcome in endings:
            yield self.end, endings[self.outcome]


def listing(attempts, now, zone=UTC, min_job_age=300):
    records = [attempt.record(now, zone) for attempt in attempts if attempt.is_listed(now, min_job_age)]
    return "".join(records) or "No jobs in the system\n"


def poll(attempts, now, zone=UTC, min_job_age=300):
    zone = ZoneInfo(zone) if isinstance(zone, str) else zone
    return captured(now, zone) + listing(attempts, now, zone, min_job_age)


def polls(attempts, *offsets, **how):
    return "".join(poll(attempts, T0 + offset, **how) for offset in offsets)


def json_poll(attempts, now, min_job_age=300):
    jobs = [attempt.as_json(now) for attempt in attempts if attempt.is_listed(now, min_job_age)]
    return captured(now) + json.dumps({"errors": [], "jobs": jobs}, indent=1) + "\n"


def queue_table(attempts, now, min_job_age=300):
    listed = [attempt for attempt in attempts if attempt.is_listed(now, min_job_age)]
    return QUEUE_HEADER + "".join([*(job.queue_row(now) for job in listed), *(job.detail_row(now) for job in listed)])


def sacct(attempts):
    return SACCT_HEADER + "".join(attempt.sacct_row() for attempt in attempts if attempt.end)


def jobcomp(attempts):
    return "".join(attempt.jobcomp_line() for attempt in sorted(attempts, key=lambda attempt: attempt.end))


def controller_log(attempts):
    lines = sorted((line for attempt in attempts for line in attempt.log_lines()), key=lambda line: line[0])
    return "".join(f"[{iso(at)}.000] {text}\n" for at, text in lines)


def history(random, count, first=100, start=T0):
    """Jobs that wait, run, fail, are cancelled and are requeued. All have ended after 2,000 s."""
    attempts = []
    for job_id in range(first, first + count):
        submit, name, user = start + random.randint(0, 600), f"run {job_id}", random.choice(["ana", "bo", "cy"])
        nodes = [f"gpu{job_id}-{n}" for n in range(random.randint(0, 2))]
        requeues = random.choice([0, 0, 0, 1, 2])
        for restarts in range(requeues + 1):
            began = submit + random.randint(10 if restarts else 0, 120)
            end = began + random.randint(1, 200)
            outcome = (
                "REQUEUED" if restarts < requeues else random.choice(["COMPLETED", "FAILED", "TIMEOUT", "CANCELLED"])
            )
            waited = outcome == "CANCELLED" and random.random() < 0.5
            gpus = {node: list(range(restarts, restarts + 2)) for node in nodes}
            attempts.append(
                Attempt(job_id, submit, None if waited else began, end, outcome, restarts, name, user, gpus=gpus)
            )
            submit = end + random.randint(0, 3)
    return attempts
