"""What the Slurm preset asks for, against a model of a site that is larger or slower than a lab can be."""

import asyncio
import json
import re
from datetime import datetime

import pytest

from jobtide.core.processor import Processor
from jobtide.schedulers.slurm import accounting_poll, queue_details, queue_poll
from jobtide.schedulers.slurm.accounting_poll import AccountingPoll
from jobtide.schedulers.slurm.awaited import Awaited
from jobtide.schedulers.slurm.queue_poll import QueuePoll
from jobtide_connectors.capture import Capture
from jobtide_connectors.errors import JobtideError, NoAnswer, TooMuch
from jobtide_connectors.poll import Span
from tests.support.simulation import QUEUE_HEADER, T0, Attempt, captured, queue_table


class Model:
    """Runs commands as Slurm would. Accounting has the jobs in `recorded`."""

    def __init__(self, jobs, version="24.11.5"):
        self.jobs, self.recorded, self.version = jobs, jobs, version
        self.now, self.calls, self.most_rows, self.steps = T0, [], 1_000_000, {}
        self.started_at = T0 - 3600
        awaited, self.processor, self.events = Awaited(), Processor(), []
        self.custom_polls = {"slurm-queue": QueuePoll(self, awaited), "slurm-accounting": AccountingPoll(self, awaited)}

    def poll(self, fmt, at):
        """Returns the commands that it took."""
        self.now, self.calls, has_more = T0 + at, [], True
        since = self.now - 600
        while has_more:
            answer = asyncio.run(self.custom_polls[fmt].poll(self.now, Span(since, self.now + 1)))
            data, has_more, missed_since = answer.data, answer.has_more, answer.missed_since
            if missed_since:
                since, has_more = int(missed_since), True
            times = {"timed": True, "captured_at": self.now, "read_at": self.now}
            self.events += self.processor.handle(Capture(kind="snapshot", source=fmt, format=fmt, data=data, **times))
        return [" ".join(call) for call in self.calls]

    def of(self, kind):
        return [event for event in self.events if event["type"] == kind]

    async def __call__(self, arguments, env=None, *, only_lines_with=b""):
        self.calls.append(arguments)
        options = dict(argument.partition("=")[::2] for argument in arguments[1:])
        lines = getattr(self, arguments[0])(options).encode().splitlines(keepends=True)
        return b"".join(line for line in lines if only_lines_with in line)

    def squeue(self, options):
        listed = [job for job in self.jobs if job.is_listed(self.now)]
        if "--json" in options:
            ids = set(options["--jobs"].split(","))
            return json.dumps({"jobs": [job.as_json(self.now) for job in listed if str(job.job_id) in ids]})
        table = QUEUE_HEADER + "".join(job.queue_row(self.now) for job in listed)
        return f"slurm {self.version}" if "--version" in options else table

    def scontrol(self, options):
        wanted = list(options)[-1]
        records = (
            job.record(self.now) for job in self.jobs if job.is_listed(self.now) and wanted in ("job", str(job.job_id))
        )
        text = "".join(re.sub(r"\n +", " ", record).strip() + "\n" for record in records)
        return re.sub(r"\d{4}-[\d-]+T[\d:]+", lambda time: f"{seconds(time[0])}\x1e", text)

    def sacct(self, options):
        if "--helpformat" in options:
            return "Account  Start" + "  SLUID" * (self.version >= "24.11")
        since, until, columns = (
            seconds(options["--starttime"]),
            seconds(options["--endtime"]),
            re.findall(r"[A-Z]\w+", options["--format"]),
        )
        ids = set(options["--jobs"].split(",")) if "--jobs" in options else None
        rows = [] if "--noheader" in options else [dict(zip(columns, columns, strict=True))]
        for job in self.recorded:
            if job.end and since <= job.end <= min(until, self.now) and (ids is None or str(job.job_id) in ids):
                row = {"JobIDRaw": job.job_id, "JobID": job.job_id, "State": job.outcome, "Submit": job.submit}
                rows.append(row := row | {"Start": job.start, "End": job.end, "NodeList": "n1", "UID": 7001})
                row |= {"Account": job.account, "WCKey": job.comment or "", "JobName": job.name}
                row["SLUID"] = f"s{job.job_id:013}"
                row |= {name: f"\x1e{row[name]}" for name in ("Submit", "Start", "End") if "--delimiter" in options}
                for place, (end, peak) in enumerate(self.steps.get(job.job_id, ()) * ("--allocations" not in options)):
                    if since <= end <= self.now:
                        rows.append(
                            row | dict.fromkeys(("JobIDRaw", "JobID"), f"{job.job_id}.{place}") | {"MaxRSS": peak}
                        )
        if ids and len(rows) > self.most_rows:
            raise TooMuch("too large")
        return "".join(
            options.get("--delimiter", "|").join(str(row.get(name, "")) for name in columns) + "\n" for row in rows
        )

    def sdiag(self, _):
        return f"Data since      ({self.started_at})\nDBD Agent queue size: 0"

    def getent(self, options):
        if "900" not in options:
            raise JobtideError("getent exited with status 2")
        return "operator:x:900:900::/:/bin/sh"


def seconds(text):
    return int(datetime.fromisoformat(f"{text}Z").timestamp())


@pytest.mark.parametrize("version", ["22.05.8", "23.11.11", "24.11.5"])
def test_a_burst_of_gpu_jobs_costs_a_handful_of_requests_and_each_gets_its_indices(version):
    starting = [Attempt(n, T0, T0 + 10 + n % 2 * 30, gpus={f"g{n}": [n % 8]}) for n in range(1, 2501)]
    slurm = Model([*starting, *(Attempt(n) for n in range(5000, 7000))], version)
    polls = [slurm.poll("slurm-queue", at) for at in range(30, 210, 30)]
    assert max(map(len, polls)) <= 2 + queue_details.ONE_BY_ONE and len(polls[-1]) == 1
    held = {event["job_id"]: event["indices"] for event in slurm.events if event["type"].startswith("gres.")}
    assert held == {str(job.job_id): (job.job_id % 8,) for job in starting}
    assert len(slurm.of("gres.allocated")) == len(starting)
    listings = [place for place, calls in enumerate(polls) if any(call.endswith("show job") for call in calls)]
    assert listings == ([] if version.startswith("24") else [0, queue_details.LISTING_EVERY])


def test_details_that_cannot_be_had_cost_only_the_indices():
    slurm = Model([Attempt(1, T0, T0 + 1, gpus={"g": [3]})])
    slurm.scontrol = lambda _: slurm.getent([])
    assert [len(slurm.poll("slurm-queue", at)) for at in range(30, 180, 30)] == [2, 2, 2, 1, 1]
    assert [(event["quantity"], event["indices"]) for event in slurm.of("gres.allocated")] == [(1, None)]


def test_a_comment_cannot_change_the_indices_of_its_job_or_another():
    victim = Attempt(1, T0, T0 + 1, gpus={"g": [0]})
    forged = Attempt(1, T0, T0 + 1, gpus={"g": [7]}).record(T0 + 30)
    forger = Attempt(2, T0, T0 + 1, gpus={"g": [1]})
    slurm = Model([victim, forger])
    genuine = slurm.scontrol
    slurm.scontrol = lambda options: genuine(options) + re.sub(r"\d{4}-[\d-]+T[\d:]+", str(T0), forged)
    slurm.poll("slurm-queue", 30)
    assert [(event["job_id"], event["indices"]) for event in slurm.of("gres.allocated")] == [("1", (0,)), ("2", (1,))]


def test_a_separator_in_a_name_costs_only_what_users_write(site):
    site.ingest(captured(T0) + queue_table([Attempt(1, name="a\x1fb"), Attempt(2)], T0))
    assert site.values("SELECT user_name, account, name FROM jobs ORDER BY job_id") == [
        ("ana", "physics", None),
        ("ana", "physics", "fold"),
    ]


def test_a_table_that_is_cut_short_ends_no_job(site):
    tables = [captured(T0 + at) + queue_table([Attempt(1), Attempt(2)], T0 + at) for at in (0, 30, 60)]
    site.ingest(tables[0], tables[1][:-20], tables[2][:-20], status=1)
    assert site.values("SELECT count(*) FROM jobs WHERE state = 'PENDING'") == [(2,)]


def test_a_week_long_job_keeps_the_peak_of_its_first_step():
    slurm = Model([Attempt(1, T0 - 7 * 86400, T0 - 7 * 86400, T0)])
    slurm.steps[1] = [(T0 - 7 * 86400 + 9, 294 << 20), (T0, 12 << 20)]
    slurm.poll("slurm-accounting", 60)
    assert [event["max_rss_bytes"] for event in slurm.of("job.usage")] == [294 << 20]


def test_a_record_is_fetched_once_or_until_its_steps_are_in():
    slurm = Model([Attempt(1, T0 - 99, T0 - 90, T0 - 30), Attempt(2, T0 - 99, T0 - 90, T0 - 5, "CANCELLED")])
    slurm.steps[2] = [(T0 + 25, 1 << 20)]  # it took KillWait to go
    fetched = [re.findall(r"--jobs=(\S+)", " ".join(slurm.poll("slurm-accounting", at))) for at in (0, 60, 120)]
    assert fetched == [["1,2"], ["2"], []]
    assert [event["max_rss_bytes"] for event in slurm.of("job.usage")] == [1 << 20]


def test_records_are_fetched_once_more_after_the_controller_has_started_again():
    slurm = Model([Attempt(1, T0 - 3000, T0 - 3000, T0 - 2000), Attempt(2, T0 - 999, T0 - 990, T0 - 500)])
    slurm.poll("slurm-accounting", 0)
    slurm.started_at, slurm.steps[2] = T0 + 30, [(T0 + 150, 1 << 20)]  # it found no controller to report to
    fetched = [re.findall(r"--jobs=(\S+)", " ".join(slurm.poll("slurm-accounting", at))) for at in range(60, 400, 60)]
    assert fetched == [[], [], [], ["2"], [], []]
    assert [event["max_rss_bytes"] for event in slurm.of("job.usage")] == [1 << 20]


def test_an_array_storm_in_one_second_and_a_job_with_too_many_steps_all_land():
    slurm = Model([Attempt(n, T0 - 99, T0 - 90, T0 - 80) for n in range(1, 4 * accounting_poll.BATCH)])
    slurm.most_rows, slurm.steps[7] = 300, [(T0 - 85, 1)] * 400
    slurm.poll("slurm-accounting", 0)
    assert len(slurm.of("job.seen")) == len(slurm.jobs) and not slurm.of("job.usage")
    assert [event["reason"].partition(":")[0] for event in slurm.of("source.rejected")] == [
        "the usage of job 7 is unknown"
    ]


def test_one_timeout_costs_no_usage():
    slurm = Model([Attempt(1, T0 - 99, T0 - 90, T0 - 80)])
    slurm.steps[1], answer = [(T0 - 80, 5)], slurm.sacct

    def slow(options):
        if "--allocations" not in options:
            raise NoAnswer
        return answer(options)

    slurm.sacct = slow
    with pytest.raises(NoAnswer):
        slurm.poll("slurm-accounting", 0)
    slurm.sacct = answer
    slurm.poll("slurm-accounting", 60)
    assert [event["max_rss_bytes"] for event in slurm.of("job.usage")] == [5]


@pytest.mark.parametrize("text", ["k\x1fvictim\x1fn\nx", "x\nJobID|State\n999|COMPLETED", "x\n" + "1\x1f" * 40, "\n"])
def test_no_name_or_wckey_changes_an_account_or_another_record(text):
    times = (T0 - 99, T0 - 90, T0 - 80)
    slurm = Model([Attempt(1, *times, name=text), Attempt(2, *times, comment=text), Attempt(3, *times)])
    slurm.poll("slurm-accounting", 0)
    assert [(event["job_id"], event["account"]) for event in slurm.events] == [(n, "physics") for n in "123"]


def test_where_squeue_would_be_slow_to_fold_arrays_it_lists_their_tasks(monkeypatch):
    monkeypatch.setattr(queue_poll, "SLOW_FOLDING", 1)
    slurm = Model([])

    def squeue(options):
        names = [f"7_{task}" for task in (1, 2, 3, 9)] if "--array" in options else ["7_[1-3,9%2]"]
        rows = [Attempt(7).queue_row(T0, name) for name in names]
        return QUEUE_HEADER + "".join([Attempt(6).queue_row(T0), *rows, Attempt(8).queue_row(T0, "8_4")])

    slurm.squeue = squeue
    slurm.poll("slurm-queue", 0)
    assert ["--array" in call for at in (30, 60) for call in slurm.poll("slurm-queue", at)] == [True, True]
    assert [(each["display_id"], each["task_count"]) for each in slurm.events] == [
        ("6", 1),
        ("7_[1-3,9%2]", 4),
        ("8_4", 1),
    ]


@pytest.mark.parametrize("seen_to_end", [True, False])
def test_an_attempt_that_lacks_accounting_is_asked_for_by_id_also_after_a_restart(seen_to_end):
    slurm = Model([job := Attempt(1, T0, T0 + 1, T0 + 40, "FAILED")])
    slurm.recorded = []
    for at in (30, 60 if seen_to_end else 400, 430):
        slurm.poll("slurm-queue", at)
    asked = sum("--jobs=1" in " ".join(slurm.poll("slurm-accounting", at)) for at in range(480, 86400, 60))
    saved, slurm.custom_polls["slurm-accounting"] = (
        slurm.custom_polls["slurm-accounting"].save(),
        AccountingPoll(slurm, Awaited()),
    )
    slurm.custom_polls["slurm-accounting"].restore(saved)
    slurm.recorded = [job]
    for at in (0, 60):
        slurm.poll("slurm-accounting", 86400 + 3600 + at)
    last = [event for event in slurm.events if event["type"].startswith("job.")][-1]
    assert (last["to_state"], last["authority"]) == ("FAILED", 4) and 24 < asked < 100
    assert "--jobs" not in " ".join(call for at in (0, 60) for call in slurm.poll("slurm-accounting", 2 * 86400 + at))


def test_whoever_cancelled_is_named_where_the_host_knows_the_uid():
    slurm = Model([Attempt(uid, T0 - 9, T0 - 8, T0 - 7, f"CANCELLED by {uid}") for uid in (900, 901)])
    slurm.poll("slurm-accounting", 0)
    assert [event["ended_by"] for event in slurm.of("job.seen")] == ["operator", "901"]


@pytest.mark.parametrize(("version", "sluid"), [("22.05.8", None), ("26.05.1", "s0000000000007")])
def test_the_sluid_is_asked_for_where_sacct_has_it(version, sluid):
    slurm = Model([Attempt(7, T0, T0 + 1, T0 + 9)], version)
    slurm.poll("slurm-accounting", 100)
    assert [event.get("sluid") for event in slurm.of("job.seen")] == [sluid]
