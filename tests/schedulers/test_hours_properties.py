"""Whatever columns are chosen and whatever times are printed, hours are right, or unknown with a warning."""

import json
import random
import time
from datetime import datetime

import pytest

from tests.support import pbs
from tests.support.kit import EXAMPLES, RECORDINGS
from tests.support.tables import TWO_GPUS, report

TRUTH = json.loads((RECORDINGS / "slurm" / "truth.json").read_text())["jobs"]
TWO_YEARS = 731 * 86400


def true_gpu_hours():
    ran = [true for true in TRUTH if true["gpus"] and true["start_utc"]]
    spans = (datetime.fromisoformat(true["end_utc"]) - datetime.fromisoformat(true["start_utc"]) for true in ran)
    return sum(true["gpus"] * span.total_seconds() for true, span in zip(ran, spans, strict=True)) / 3600


def recorded_rows():
    """Without the columns of free text, whose delimiters and newlines would shift the others."""
    header, *lines = (EXAMPLES / "slurm" / "sacct.txt").read_text().split("\n")
    names = header.split("|")
    rows, pending = [], ""
    for line in lines:
        pending += line
        if len(cells := pending.split("|")) >= len(names):
            user = next(index for index in range(3, len(cells)) if cells[index + 1] in ("physics", "bio", "chem", "ml"))
            rows.append(dict(zip([*names[:2], *names[3:-2]], [*cells[:2], *cells[user:]], strict=False)))
            pending = ""
    return rows


@pytest.mark.parametrize("seed", range(30))
def test_any_choice_of_sacct_columns(site, seed):
    chance, rows = random.Random(seed), recorded_rows()
    names = {name for name in rows[0] if chance.random() < 0.7} | {"State", chance.choice(["JobID", "JobIDRaw"])}
    names = chance.sample(sorted(names), len(names))
    lines = ["|".join(row[name] for name in names) + "\n" for row in rows]
    if seed % 3:
        site.ingest("".join(["|".join(names) + "\n", *lines]))
    else:
        site.ingest("".join(lines), options=("--tz", "UTC", "--columns", ",".join(names)))
    hours, warning = report(site)
    if len({"Start", "End", "Elapsed"} & set(names)) >= 2 and {"AllocTRES", "ReqTRES"} & set(names):
        # One job held a GPU through a suspension of 11 s, which Elapsed leaves out.
        unseen = 0 if "Suspended" in names or {"Start", "End"} <= set(names) else 11 / 3600
        assert (hours, warning) == (pytest.approx(true_gpu_hours() - unseen), ""), names
        assert site.values("SELECT count(*) FROM jobs") == [(len(TRUTH),)], names
    else:
        assert hours is None and "of the attempts" in warning, names


@pytest.mark.parametrize("seed", range(6))
def test_any_choice_of_pbs_attributes(site, seed):
    chance, lines, expected = random.Random(seed), [], {}
    for job in range(1, 200):
        nodes, each, seconds = chance.randint(1, 3), chance.randint(1, 4), chance.randint(1, 7 * 86400)
        hosts = [f"g{index}" for index in range(nodes)]
        gpus = {
            "exec_gpus": "+".join(f"{host}-gpu/{index}" for host in hosts for index in range(each)),
            "exec_vnode": "+".join(f"({host}:ncpus=1:ngpus={each})" for host in hosts),
            "Resource_List__ngpus": nodes * each,
            "Resource_List__select": f"{nodes}:ncpus=1:ngpus={each}",
            "Resource_List__nodes": f"{nodes}:ppn=1:gpus={each}",
        }
        times = {"start": 100, "resources_used__walltime": f"{seconds // 3600}:{seconds // 60 % 60}:{seconds % 60}"}
        rest = {"ctime": 1, "user": "ann", "exec_host": "+".join(f"{host}/0" for host in hosts)}
        kept = {name: value for name, value in (gpus | times | rest).items() if chance.random() < 0.6}
        kept |= dict([chance.choice(sorted(times.items()))])
        lines.append(pbs.record("E", 100 + seconds, job, **kept, end=100 + seconds, Exit_status=0))
        expected[str(job)] = (seconds, nodes * each if gpus.keys() & kept else None)
    site.ingest("".join(lines))
    assert {job: tuple(rest) for job, *rest in site.values("SELECT job_id, run_seconds, gpus FROM jobs")} == expected
    hours, warning = report(site)
    assert hours == pytest.approx(sum(seconds * (gpus or 0) for seconds, gpus in expected.values()) / 3600)
    unknown = sum(gpus is None for _, gpus in expected.values())
    assert f"unknown: {unknown} of the attempts" in warning if unknown else not warning


def iso(at):
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(at))


def as_sacct(job, state, submit, start, end, elapsed):
    header = "JobID|State|Submit|Start|End|ElapsedRaw|AllocTRES\n"
    return f"{header}{job}|{state}|{iso(submit)}|{iso(start)}|{iso(end)}|{elapsed}|{TWO_GPUS}\n"


def as_jobcomp(job, state, submit, start, end, elapsed):
    return (
        f"JobId={job} UserId=ann(1) GroupId=a(1) Name=a JobState={state} Partition=p TimeLimit=UNLIMITED"
        f" StartTime={iso(start)} EndTime={iso(end)} NodeList=g1 NodeCnt=1 ProcCnt=4 WorkDir=/ ReservationName="
        f" Tres={TWO_GPUS} Cluster=lab SubmitTime={iso(submit)} ExitCode=0:0 \n"
    )


def as_document(job, state, submit, start, end, elapsed):
    times = {"@submit": iso(submit), "@start": iso(start), "@end": iso(end), "elapsed": elapsed}
    return json.dumps({"jobid": job, "state": state, "nodes": "g1", "tres_alloc": TWO_GPUS} | times) + "\n"


def as_accounting_json(job, state, submit, start, end, elapsed):
    tres = {"allocated": [{"type": "cpu", "count": 4}, {"type": "gres", "name": "gpu", "count": 2}]}
    times = {"submission": submit, "start": start, "end": end}
    entry = {"job_id": job, "state": {"current": state}, "time": times, "nodes": "g1", "tres": tres}
    return json.dumps({"jobs": [entry]}) + "\n"


def as_queue_json(job, state, submit, start, end, elapsed):
    times = {"submit_time": submit, "start_time": start, "end_time": end}
    entry = {"job_id": job, "job_state": state, "nodes": "g1", "tres_alloc_str": TWO_GPUS} | times
    return json.dumps({"jobs": [entry]}) + "\n"


def as_pbs(job, state, submit, start, end, elapsed):
    kind, rest = ("S", "") if state == "RUNNING" else ("E", f" end={end} Exit_status=0")
    return (
        f"03/02/2026 08:00:00;{kind};{job}.srv;user=ann ctime={submit} start={start} exec_host=g1/0-3"
        f" Resource_List.ngpus=2 resources_used.walltime={elapsed}{rest}\n"
    )


def as_qstat(job, state, submit, start, end, elapsed):
    rest = "job_state = R" if state == "RUNNING" else f"job_state = F\n    obittime = {end:09}\n    Exit_status = 0"
    return (
        f"Job Id: {job}.srv\n    ctime = {submit:09}\n    stime = {start:09}\n    exec_host = g1/0*4\n    {rest}\n"
        f"    Resource_List.ngpus = 2\n    resources_used.walltime = {elapsed}\n\n"
    )


def as_maui(job, state, submit, start, end, elapsed):
    return pbs.stats(job, submit, start, end)


PRINTERS = [as_sacct, as_jobcomp, as_document, as_accounting_json, as_queue_json, as_pbs, as_qstat, as_maui]


@pytest.mark.parametrize(
    "printers",
    [*([each] for each in PRINTERS), PRINTERS[:5], PRINTERS[5:]],
    ids=lambda each: f"{each[0].__name__}-{len(each)}",
)
def test_no_times_give_negative_or_absurd_hours(site, printers):
    chance, texts = random.Random(len(printers)), dict.fromkeys(printers, "")

    def moment():
        near = pbs.T + chance.randint(-3, 3) * chance.choice([1, 60, 3600, 86400, 400 * 86400])
        return chance.choice([near] * 5 + [0, 1, 3600, 946684800, (1 << 31) - 1, (1 << 32) - 3])

    for job in range(1, 450):
        submit = moment()
        for printer in printers:
            state, elapsed = chance.choice(["COMPLETED"] * 3 + ["RUNNING"]), chance.choice([0, 60, 7200, 1 << 31])
            texts[printer] += printer(job, state, submit, moment(), moment(), elapsed)
    site.ingest(*texts.values(), status=None)
    assert site.values("SELECT count(run_seconds) > 30 FROM jobs") == [(True,)]
    spans = {
        "jobs": "run_seconds",
        "job_spans": "date_diff('second', started_at, counted_until)",
        "gpu_allocations": "gpu_hours * 3600",
        "gpu_spans_within('-infinity'::TIMESTAMPTZ, 'infinity'::TIMESTAMPTZ)": "seconds",
    }
    for view, seconds in spans.items():
        assert site.sql(f"FROM {view} WHERE {seconds} NOT BETWEEN 0 AND {TWO_YEARS} LIMIT 1") == []
    assert site.sql("FROM jobs WHERE wait_seconds < 0 OR year(started_at) < 1980 LIMIT 1") == []
