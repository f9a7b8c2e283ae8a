"""What Slurm 22.05's accounting loses of a requeued attempt: its start, and for a while its place in an array."""

import json
from dataclasses import replace
from itertools import permutations

import pytest

from tests.support import merging
from tests.support.simulation import SACCT_HEADER, T0, Attempt, captured, controller_log, iso, poll, polls, queue_table

TRES = "billing=2,cpu=2,gres/gpu=1,node=1"
RUNS = "SELECT epoch(started_at)::BIGINT, run_seconds, nodes, billing FROM jobs ORDER BY submitted_at"


def table(batch_start, batch_end=T0 + 4000):
    return f"""JobID|State|Submit|Start|End|Elapsed|NodeList|AllocTRES
7|REQUEUED|{iso(T0)}|None|{iso(T0 + 4000)}|00:00:00|gpu02|{TRES}
7.batch|CANCELLED|{iso(batch_start)}|{iso(batch_start)}|{iso(batch_end)}|01:00:00|gpu02|cpu=2,node=1
7|CANCELLED|{iso(T0 + 4001)}|None|{iso(T0 + 5000)}|00:00:00|None assigned|
"""


def document(batch_start, batch_end=T0 + 4000):
    tres = [{"type": "cpu", "count": 2}, {"type": "billing", "count": 2}, {"type": "gres", "name": "gpu", "count": 1}]
    ran = {"state": {"current": "REQUEUED"}, "time": {"submission": T0, "start": 0, "end": T0 + 4000}, "nodes": "gpu02"}
    batch = {"step": {"name": "batch"}, "time": {"start": batch_start, "end": batch_end}}
    ran |= {"tres": {"allocated": tres}, "steps": [batch]}
    waited = {"state": {"current": "CANCELLED"}, "time": {"submission": T0 + 4001, "start": 0, "end": T0 + 5000}}
    jobs = [{"job_id": 7} | each for each in (ran, waited | {"nodes": "None assigned"})]
    return json.dumps({"meta": {"plugin": {"type": "openapi/dbv0.0.38"}}, "jobs": jobs})


@pytest.mark.parametrize("export", [table, document])
def test_the_batch_step_gives_a_start_that_accounting_has_lost(site, export):
    site.ingest(export(T0 + 400))
    assert site.values(RUNS) == [(T0 + 400, 3600, ["gpu02"], 2), (None, None, [], None)]
    assert site.values("SELECT sum(gpu_hours) FROM gpu_allocations") == [(1,)]


@pytest.mark.parametrize("export", [table, document])
def test_the_time_for_which_the_job_was_then_held_is_not_billed(site, export):
    site.ingest(export(T0 + 400, T0 + 460))
    assert site.values(RUNS)[0] == (T0 + 400, 60, ["gpu02"], 2)


@pytest.mark.parametrize("export", [table, document])
def test_a_step_from_before_the_attempt_gives_no_start(site, export):
    site.ingest(export(T0 - 400))
    assert site.values("SELECT count(*), count(started_at) FROM jobs") == [(2, 0)]


def test_a_task_that_is_briefly_shown_by_its_raw_id_keeps_its_display_id(site):
    for shown in ("5_3", "7"):
        site.ingest(f"JobID|JobIDRaw|State|Submit|Start|End\n{shown}|7|FAILED|{iso(T0)}|{iso(T0)}|{iso(T0 + 9)}\n")
    assert site.values("SELECT display_id, array_job_id FROM jobs") == [("5_3", "5")]
    assert site.types("--type", "job.*") == ["job.seen"]


def test_a_record_that_has_lost_its_uid_does_not_make_its_user_the_canceller_of_others(site):
    times = f"{iso(T0)}|{iso(T0)}|{iso(T0 + 9)}"
    rows = f"1|0|bo|REQUEUED|{times}\n2|7001|ana|CANCELLED by 0|{times}\n"
    site.ingest(f"JobID|UID|User|State|Submit|Start|End\n{rows}")
    assert site.values("SELECT ended_by FROM jobs WHERE job_id = '2'") == [("root",)]


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("state", ["COMPLETED", "CANCELLED"])
@pytest.mark.parametrize(("last_column", "user"), [("JobName", "bo"), ("JobName", "root"), ("Comment", "bo")])
def test_a_record_that_was_made_up_from_an_end_overrules_nothing(site, step, state, last_column, user):
    stub = f"JobID|State|Submit|Start|End|NodeList|AllocTRES|UID|User|Partition|QOS|{last_column}\n"
    stub += f"7|{state}|{iso(T0)}|None|{iso(T0 + 9)}|None assigned|{TRES}|0|{user}||Unknown|allocation\n"
    completion = (
        f"JobId=7 UserId=bo(7002) GroupId=lab(7000) Name=train JobState={state} Partition=gpu TimeLimit=5"
        f" StartTime={iso(T0 + 1)} EndTime={iso(T0 + 9)} NodeList=gpu02 NodeCnt=1 ProcCnt=2 WorkDir=/home/bo"
        f" ReservationName= Tres={TRES} Account=bio QOS=normal WcKey=* Cluster=default SubmitTime={iso(T0)}"
        f" EligibleTime={iso(T0)} DerivedExitCode=0:0 ExitCode=0:0 \n"
    )
    for text in (stub, completion)[::step]:
        site.ingest(text)
    assert site.values("SELECT name, qos, nodes, run_seconds FROM jobs") == [("train", "normal", ["gpu02"], 8)]
    assert site.values("SELECT user_name FROM jobs") == [("bo",)]


def with_kept_submit_time():
    """The job runs for a minute, is requeued and waits, and is cancelled. Its sources still name the node."""
    run = Attempt(7, T0, T0, T0 + 60, "REQUEUED", gpus={"gpu02": [0]})
    waiting = Attempt(7, T0, None, T0 + 9000, "CANCELLED", restarts=1, gpus=run.gpus)
    cancelled = replace(waiting, start=waiting.end)
    head = "JobID|State|Submit|Start|End|NodeList|AllocTRES\n"
    return {
        "polls": poll([run], T0 + 59) + polls([waiting], 70, 8990) + poll([cancelled], T0 + 9001),
        "jobcomp": run.jobcomp_line() + cancelled.jobcomp_line().replace("NodeCnt=1", "NodeCnt=0"),
        "early": f"{head}7|REQUEUED|{iso(T0)}|{iso(T0)}|{iso(T0 + 60)}|gpu02|{run.tres}\n",
        "late": f"{head}7|CANCELLED by 0|{iso(T0)}|None|{iso(T0 + 9000)}|gpu02|{run.tres}\n",
    }


@pytest.mark.parametrize(
    "names", ["polls", "jobcomp", "early late", "late early", "late jobcomp", "polls late", "jobcomp polls late"]
)
def test_a_requeued_job_that_keeps_its_submit_time_is_billed_for_its_run_alone(site, names):
    for name in names.split():
        site.ingest(with_kept_submit_time()[name])
    seconds = 59 if names.startswith("polls") else 60
    assert site.values("SELECT run_seconds, nodes FROM jobs") == [(seconds, ["gpu02"])]


@pytest.mark.parametrize("waited", [0, 30])
@pytest.mark.parametrize("names", ["polls sacct", "jobcomp sacct", "polls jobcomp log sacct"])
def test_a_job_that_runs_again_under_its_old_submit_time_has_both_runs(tmp_path, names, waited):
    first = Attempt(7, T0, T0 + waited, T0 + 100, "REQUEUED", gpus={"gpu02": [0]})
    again = Attempt(7, T0, T0 + 500, T0 + 800, "COMPLETED", restarts=1, gpus=first.gpus)
    seen = [(first, T0 + 40), (first, T0 + 99), (again, T0 + 600), (again, T0 + 810)]
    inputs = {
        "polls": "".join(captured(now) + queue_table([each], now) for each, now in seen),
        "jobcomp": first.jobcomp_line() + again.jobcomp_line(),
        "log": controller_log([first, again]).replace("Requeuing", "release hold on"),
        "sacct": "JobID|State|Submit|Eligible|Start|End|NodeList\n"
        f"7|COMPLETED|{T0}|{T0 + 110}|{T0 + 500}|{T0 + 800}|gpu02\n",
    }
    for name in names.split():
        (tmp_path / name).write_text(inputs[name])
    for order in permutations(names.split()):
        merge = merging.Merge()
        for name in order:
            merge.feed(merging.captures_of(tmp_path / name))
        rows = sorted(merge.rows.values(), key=lambda row: row["started_at"])
        runs = [(row["attempt"], row["state"], row["started_at"] // 1000, row["run_seconds"]) for row in rows]
        first_seconds = 100 - waited if "jobcomp" in names else None
        assert runs == [(0, "REQUEUED", first.start, first_seconds), (1, "COMPLETED", again.start, 300)], order


@pytest.mark.parametrize("step", [1, -1])
def test_a_cancellation_that_was_written_over_the_runs_end_does_not_lengthen_it(site, step):
    run = Attempt(7, T0, T0, T0 + 60, "REQUEUED", gpus={"gpu02": [0]})
    written_over = Attempt(7, T0, T0, T0 + 9000, "CANCELLED", gpus=run.gpus)
    waited = replace(written_over, start=None).jobcomp_line()
    for text in (run.jobcomp_line() + waited, SACCT_HEADER + written_over.sacct_row())[::step]:
        site.ingest(text)
    assert site.values("SELECT run_seconds, nodes FROM jobs") == [(60, ["gpu02"])]


@pytest.mark.parametrize("step", [1, -1])
def test_such_a_rerun_may_start_within_seconds(site, step):
    first = Attempt(7, T0, T0 + 1, T0 + 2, "REQUEUED")
    for each in (first, replace(first, start=T0 + 4, end=T0 + 30, outcome="COMPLETED"))[::step]:
        site.ingest(each.jobcomp_line())
    assert site.values("SELECT state, run_seconds FROM jobs ORDER BY attempt") == [("REQUEUED", 1), ("COMPLETED", 26)]


def test_three_runs_under_one_submit_time(tmp_path):
    spans = [(0, 34), (35, 48), (49, 49)]
    for start, end in spans:
        (tmp_path / str(start)).write_text(Attempt(7, T0, T0 + start, T0 + end, "REQUEUED").jobcomp_line())
    for order in permutations(spans):
        merge = merging.Merge()
        for start, _ in order:
            merge.feed(merging.captures_of(tmp_path / str(start)))
        assert sorted(row["run_seconds"] for row in merge.rows.values()) == [0, 13, 34], order


def test_a_start_that_was_logged_in_the_second_after_the_runs_end(site):
    run = Attempt(7, T0, T0 + 9, T0 + 9, "REQUEUED", gpus={"gpu02": [0]})
    site.ingest(f"[{iso(T0 + 10)}.000] sched: Allocate JobId=7 NodeList=gpu02 #CPUs=4 Partition=gpu\n")
    site.ingest(run.jobcomp_line())
    assert site.values("SELECT state, run_seconds FROM jobs") == [("REQUEUED", 0)]


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("outcome", ["REQUEUED", "CANCELLED"])
def test_a_run_that_jobcomp_has_an_hour_early_is_still_one_run_of_its_length(site, step, outcome):
    """As when its local times are read in the wrong half of the hour that repeats."""
    early = Attempt(7, T0, T0 + 600, T0 + 1200, outcome)
    exact = f"JobID|State|Submit|Eligible|Start|End|NodeList\n7|{outcome}|{T0}|{T0 + 900}|{T0 + 4200}|{T0 + 4800}|c1\n"
    for text in (early.jobcomp_line(), exact)[::step]:
        site.ingest(text)
    assert site.values("SELECT epoch(started_at), run_seconds FROM jobs") == [(T0 + 4200, 600)]


def test_the_clipped_exports_of_a_requeued_run_are_one_run(site):
    for start, end in ((10, 3000), (3000, 9000)):
        site.ingest(
            f"JobID|State|Submit|Eligible|Start|End|NodeList\n7|REQUEUED|{T0}|{T0}|{T0 + start}|{T0 + end}|c1\n"
        )
    assert site.values("SELECT run_seconds FROM jobs") == [(8990,)]


def test_a_rerun_may_start_in_the_second_of_its_logged_requeue(site):
    runs = [Attempt(8, T0, T0 + 20, T0 + 100, "REQUEUED"), Attempt(8, T0 + 100, T0 + 100, T0 + 400, "COMPLETED", 1)]
    site.ingest(controller_log(runs))
    site.ingest(SACCT_HEADER + "".join(each.sacct_row() for each in runs))
    assert site.values("SELECT run_seconds FROM jobs ORDER BY attempt") == [(80,), (300,)]
