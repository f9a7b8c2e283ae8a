"""`jobtide audit` finds each planted fault with the hours at stake, and nothing in what only looks like one."""

import json

import pyarrow.parquet as pq
import pytest

from tests.support.auditing import HOUR, accounting, audit, booked, found, job, nodes, stand_in_slurm
from tests.support.kit import EXAMPLES, RECORDINGS, jobtide
from tests.support.node_simulation import node_poll
from tests.support.simulation import T0, Attempt, iso, poll

FORCE = ("--tz", "UTC", "--force")


def test_more_cpus_or_gpus_than_a_node_has(site):
    site.ingest(
        nodes("g1", "g2", "g3", "g4", "g5"),
        accounting(
            *(job(1, 0, 4, gpus=3), job(2, 1, 3, gpus=3), job(3, 5, 6, gpus=4)),
            *(job(4, 0, 2, "g2", cpus=32), job(5, 1, 5, "g2", cpus=8)),
            job(6, 0, 1, "g3", gpus=16),
            # However this one is spread, it has at least 28 CPUs on each node.
            *(job(7, 0, 1, "g[4-5]", cpus=60), job(8, 0, 1, "g5", cpus=10)),
        ),
    )
    assert found(site) == [
        ("over_capacity", ["6"], 0, 12),
        ("over_capacity", ["1", "2"], 0, 4),
        ("over_capacity", ["4", "5"], 8, 0),
        ("over_capacity", ["7", "8"], 6, 0),
    ]
    assert audit(site)[1]["problem"] == "node g1 has 4 GPUs, and up to 6 are held"
    assert found(site, "--since", iso(T0 + 2 * HOUR)) == [("over_capacity", ["1", "2"], 0, 2)]
    assert not found(site, "--since", iso(T0 + 3 * HOUR)) and not found(site, "--until", iso(T0))


def test_more_than_a_cluster_has(site):
    spread = [job(number, 0, 2, "g[1-2]", cpus=30, gpus=3) for number in (1, 2, 3)]
    site.ingest(nodes("g1", "g2"), accounting(*spread))
    assert found(site) == [("over_capacity", ["1", "2", "3"], 0, 2), ("over_capacity", ["1", "2", "3"], 52, 0)]
    assert audit(site)[1]["problem"] == "the cluster has 64 CPUs, and up to 90 are held"


def test_full_nodes_that_are_not_too_full(site):
    shards = job(20, 0, 2, "g3").replace("cpu=4", "cpu=4,gres/shard=40,gres/mps=50")
    site.ingest(
        nodes("g1", "g2", "g3", "g4", "g5"),
        nodes("g5", at=T0 + HOUR).replace("a100:4", "a100:8"),  # it grew before this poll showed it
        nodes("g4", at=T0 + HOUR).replace("CPUTot=32", "CPUTot=16"),  # it shrank under a running job
        accounting(
            # Back to back, with clocks that differ by 20 s.
            *(job(number, number, number + 1 + 20 / HOUR, cpus=32, gpus=4) for number in range(1, 6)),
            # Gang scheduling: each is suspended for half of the time.
            *(job(number, 0, 4, "g2", cpus=32, gpus=4, suspended=2) for number in (10, 11)),
            *(shards, shards.replace("20|20|", "21|21|"), job(22, 0, 2, "g3", gpus=4)),
            job(30, 0, 3, "g4", cpus=32),
            job(31, 0.5, 3, "g5", gpus=8),
            # Nodes that were never polled, which the cluster's size does not include.
            job(40, 0, 2, "x[1-9]", cpus=900, gpus=72),
            # 31 and 1 CPUs may be on either node.
            *(job(50, 8, 9, "g[1-2]", cpus=32), job(51, 8, 9, "g1", cpus=31)),
        ),
    )
    assert not found(site)


def test_a_suspension_excuses_an_excess_only_for_as_long_as_it_lasted(site):
    site.ingest(
        nodes("g1", "g2", "g3", "g4", "g5"),
        accounting(
            *(job(1, 0, 10, cpus=32, gpus=4, suspended=1), job(2, 0, 10, cpus=32, gpus=4)),
            # It was preempted for just as long as the other ran.
            *(job(3, 0, 10, "g2", cpus=32, suspended=2), job(4, 3, 5, "g2", cpus=32)),
            # One that was suspended is no excuse for two others.
            *(job(5, 0, 10, "g3", suspended=9), job(6, 0, 1, "g3", cpus=32), job(7, 0, 1, "g3", cpus=32)),
        ),
    )
    expected = [(["1", "2"], 0, 9 * 4), (["1", "2"], 9 * 32, 0), (["5", "6", "7"], 34, 0)]
    assert [each[1:] for each in found(site)] == expected


def test_one_suspension_does_not_excuse_several_excesses(site):
    others = (job(number, number, number + 1, cpus=32) for number in (2, 4, 6, 8))
    site.ingest(nodes("g1", "g2"), accounting(job(1, 1, 10, cpus=32, suspended=1), *others))
    assert [each[1:] for each in found(site)] == [(["1", "2", "4", "6", "8"], 3 * 32, 0)]


def test_the_attempts_that_cannot_be_compared_are_counted(site):
    strays = (job(number, 0, 1, "g1.example.org", cpus=800) for number in (1, 2))
    site.ingest(nodes("g1"), accounting(*strays, job(3, 0, 1)))
    said = jobtide("audit", "--lake", site.lake).err
    assert "no poll lists, such as g1.example.org: 2 attempts of default" in said and "0 findings in 3 attempts" in said


def test_oversubscription_that_the_config_allows(site):
    shared = [job(number, 0, 1, cpus=32, gpus=4, partition="Shared") for number in (1, 2, 3)]
    site.ingest(nodes("g1", "g2"), accounting(*shared, job(4, 0, 1, "g2", cpus=40, partition="Shared")))
    site.configure('[[oversubscription]]\npartition = "shared"\ncpus = 3\ngpus = 2\n')
    # One job can never hold more than its node has.
    assert found(site) == [("over_capacity", ["1", "2", "3"], 0, 4), ("over_capacity", ["4"], 8, 0)]
    site.configure('[[oversubscription]]\ncluster = "other"\ncpus = 3\ngpus = 3\n')
    assert len(found(site)) == 3
    site.configure('[[oversubscription]]\npartition = "shared"\n')
    assert "needs cpus, gpus or both" in jobtide("audit", "--config", site.config).err


@pytest.mark.parametrize("word, findings", [("OK", 1), ("YES", 0)])
def test_oversubscription_that_a_poll_shows(site, word, findings):
    jobs = [Attempt(number, start=T0, end=T0 + HOUR) for number in range(1, 10)]
    site.ingest(nodes("cpu01"), poll(jobs, T0 + 60).replace("OverSubscribe=OK", f"OverSubscribe={word}"))
    site.ingest(accounting(*(job(number, 0, 1, "cpu01", wait=0) for number in range(1, 10))))
    assert len(found(site)) == findings


def test_one_gpu_held_twice(site):
    jobs = [
        Attempt(1, start=T0, end=T0 + 2 * HOUR, gpus={"g1": [0, 1]}),
        Attempt(2, start=T0 + HOUR // 2, end=T0 + 2 * HOUR, gpus={"g1": [1]}),
        Attempt(3, start=T0, end=T0 + HOUR + 30, gpus={"g1": [2], "g2": [1]}),
        Attempt(4, start=T0 + HOUR, end=T0 + 2 * HOUR, gpus={"g1": [2]}),
    ]
    site.ingest("".join(poll(jobs, T0 + at) for at in (HOUR - 60, HOUR + 60, 2 * HOUR + 60)))
    assert found(site) == [("device_held_twice", ["1", "2"], 0, 1.5)]
    assert audit(site)[0]["problem"] == "GPU g1:1 is held 2 times at once"


def test_runs_of_one_job_that_overlap(site):
    site.ingest(
        accounting(
            *(job(1, 0, 3, gpus=1, state="REQUEUED"), job(1, 2, 6, gpus=1)),
            *(job(2, 0, 3, state="REQUEUED"), job(2, 3 - 20 / HOUR, 5, wait=0)),
            *(job(3, 0, 1, "g[1-2]", cpus=8, state="RESIZING"), job(3, 1, 4, wait=0)),
            *(job(4, 0, 2, shown="4+0"), job(5, 0, 2, shown="4+1")),
        )
    )
    assert found(site) == [("runs_overlap", ["1"], 4, 1)]


def test_the_same_jobs_in_two_clusters(site):
    jobs = accounting(job(1, 0, 2, gpus=1), job(2, 0, 3))
    site.ingest(jobs, options=(*FORCE, "--cluster", "a"))
    # A real cluster, with the same ids, user and times.
    site.ingest(accounting(job(1, 0, 2, "n7", gpus=1), job(2, 0, 2.5)), options=(*FORCE, "--cluster", "c"))
    assert not found(site)
    site.ingest(jobs + "\n", options=(*FORCE, "--cluster", "b"))
    assert found(site) == [("counted_twice", ["1", "2"], 20, 2)]
    for cluster, expected in (("a", ["a"]), ("b", ["b"]), ("c", [])):
        assert [each["cluster"] for each in audit(site, "--cluster", cluster)] == expected


@pytest.mark.parametrize("zone, hours", [("Asia/Kolkata", "5.5"), ("Europe/Paris", "1")])
def test_the_same_jobs_in_two_zones(site, zone, hours):
    jobs = job(1, 0, 2, gpus=1), job(2, 0, 3)
    site.ingest(accounting(*jobs))
    site.ingest(accounting(*jobs, without="Suspended"), options=("--tz", zone, "--force"))
    assert found(site) == [("counted_twice", ["1", "2"], 20, 2)]
    assert f"{hours} h apart" in audit(site)[0]["problem"]


def test_the_same_jobs_under_two_ids(site):
    def table(*ids):
        rest = f"COMPLETED,ana,{iso(T0)},{iso(T0)},{iso(T0 + 2 * HOUR)},4,1"
        return "job_id,state,user_name,submitted_at,started_at,ended_at,cpus,gpus\n" + "".join(
            f"{each},{rest}\n" for each in ids
        )

    site.ingest(table("100_1", "100_2", "100_3"))
    site.ingest(table("101", "102"))
    assert not found(site), "nothing says that these are the array's tasks"
    site.ingest(table("100"))
    assert found(site) == [("counted_twice", ["100", "100_1", "100_2", "100_3", "101", "102"], 24, 6)]


def test_jobs_that_only_look_alike(site):
    site.ingest(
        accounting(
            *(job(1, hour, hour + 0.5, wait=0.5) for hour in range(4)),  # scrontab keeps the id
            *(job(2, 0, 1, state="REQUEUED", wait=0), job(2, 1, 2, wait=0)),
            *(job(number, 0, 1, shown=f"10_{number}") for number in (10, 11, 12)),
            *(job(number, 0, 1) for number in (20, 21)),
        ),
        accounting(*(job(f"30_{task}", 0, 1) for task in (1, 2)), without="JobIDRaw"),
    )
    assert not found(site)


def test_a_job_that_only_accounting_has_as_running(site):
    starts = {1: 0, 2: 0, 3: 3}  # the last begins after the poll
    rows = [
        f"{job(number, start, None, gpus=1, state='RUNNING', wait=0).rstrip()}|{(5 - start) * HOUR}\n"
        for number, start in starts.items()
    ]
    site.ingest(accounting(*rows, more="|ElapsedRaw"))
    assert not found(site)
    site.ingest(poll([Attempt(2, start=T0, limit=9 * HOUR)], T0 + 2 * HOUR))
    assert found(site) == [("no_sign_of_life", ["1"], 20, 5)]


def test_a_job_that_is_billed_while_its_node_is_down(site):
    down = dict.fromkeys(("g1", "g2", "g3"), ("DOWN", "fan"))
    site.ingest(
        nodes(*down) + node_poll(down, T0 + HOUR) + nodes(*down, at=T0 + 51 * HOUR),
        accounting(
            *(job(1, 0, 41, gpus=1, state="CANCELLED"), job(2, 0, 2, state="NODE_FAIL"), job(3, 0, 41, "g2")),
            *(job(4, 0, 41, "g3", state="FAILED"), job(5, 3, 4, "g3")),  # the node was back, unseen by any poll
        ),
    )
    assert found(site) == [("no_sign_of_life", ["1"], 160, 40)]


def test_what_an_older_release_has_stored(site):
    """Its rows do not say which source vouches for a running job. And a file may lack what it should have."""
    site.ingest(accounting(job(1, 0, None, state="RUNNING"), job(2, 0, 1, gpus=2)))
    site.ingest(accounting(job(3, 70, 71)))
    assert not found(site)
    for path in site.lake.glob("jobs/month=open/*.parquet"):
        rows = pq.ParquetFile(path).read()
        pq.write_table(rows.drop_columns(["listed_by", "is_presumed", "stated_seconds", "listed_running_at"]), path)
    for path in site.lake.glob("gpu_allocations/*/*.parquet"):
        pq.write_table(pq.ParquetFile(path).read().slice(1), path)
    assert found(site) == [("no_sign_of_life", ["1"], 4 * 70, 0), ("stated_total", ["2"], 0, 1)]


def test_a_job_that_a_poll_lists_as_running_after_its_end(new_site):
    running = [Attempt(1, start=T0, limit=10 * HOUR, gpus={"g1": [0]})]
    polls = "".join(poll(running, T0 + at) for at in (HOUR // 2, HOUR + 30, 2 * HOUR, 4 * HOUR))
    ending = accounting(job(1, 0, 1, gpus=1, wait=0))
    for inputs in ((polls, ending), (ending, polls)):
        site = new_site()
        for each in inputs:
            site.ingest(each)
        assert found(site) == [("still_running", ["1"], 12, 3)]
    site = new_site()
    site.ingest(poll(running, T0 + HOUR + 30), ending)
    site.ingest(poll([Attempt(1, start=T0, end=T0 + HOUR)], T0 + 2 * HOUR, min_job_age=2 * HOUR))
    assert not found(site)


def test_totals_that_the_records_state(site):
    def with_totals(row, elapsed, cpu_time):
        return f"{row.rstrip()}|{elapsed * HOUR}|{cpu_time * HOUR}\n"

    rows = (
        with_totals(job(1, 0, 50, gpus=1), 2, 8),
        with_totals(job(2, 0, 2), 2, 64),
        with_totals(job(3, 0, 2), 2, 8),
        with_totals(job(4, 0, 5, suspended=2), 3, 12),
    )
    site.ingest(accounting(*rows, more="|ElapsedRaw|CPUTimeRAW"))
    # Two parts of one run, as from sacct -T.
    for part in (job(5, 0, 1), job(5, 1, 3, wait=2)):
        hours = 1 if part == job(5, 0, 1) else 2
        site.ingest(accounting(with_totals(part, hours, 4 * hours), more="|ElapsedRaw|CPUTimeRAW"))
    assert site.values("SELECT run_seconds FROM jobs WHERE job_id = '5'") == [(3 * HOUR,)]
    assert found(site) == [("stated_total", ["1"], 192, 48), ("stated_total", ["2"], 56, 0)]


def test_the_run_time_that_a_table_states(site):
    times = f"{iso(T0)},{iso(T0 + HOUR)}"
    rows = "".join(f"{hours},COMPLETED,{times},{hours * HOUR},4\n" for hours in (1, 3))
    site.ingest(f"job_id,state,started_at,ended_at,run_seconds,cpus\n{rows}")
    assert found(site) == [("stated_total", ["3"], 8, None)]


def test_every_form_of_output(site):
    site.ingest(nodes("g1"), accounting(*(job(number, 0, 1, gpus=1) for number in range(1, 9))))
    table, lines = (jobtide("audit", "--lake", site.lake, "-o", form) for form in ("table", "csv"))
    assert table.status == lines.status == 1
    assert "1, 2, 3, 4, 5, 6 and 2 more" in table.out and "[[oversubscription]]" in table.out
    assert lines.out.startswith("check,cluster,jobs,") and '"1,2,3,4,5,6,7,8"' in lines.out
    assert "1 finding in 8 attempts" in table.err
    assert jobtide("audit", "--lake", site.folder / "none").status == 1


def test_a_scheduler_that_cannot_be_reached_gives_no_clean_bill(site):
    site.ingest(accounting(job(1, 0, 1)))
    site.configure(f'[[source]]\nname = "s"\npreset = "slurm"\nenv = {{ PATH = "{site.folder}" }}\n')
    result = jobtide("audit", "--config", site.config)
    assert "could not be reached, so its hours are not compared" in result.err
    assert "the audit is incomplete" in result.err.splitlines()[-1]
    assert "could not be reached" not in jobtide("audit", "--config", site.config, "--offline").err


@pytest.mark.parametrize(
    "folder, zone",
    [
        (EXAMPLES / "slurm", "UTC"),
        (RECORDINGS / "slurm-requeues", "America/St_Johns"),
        *((RECORDINGS / name, "UTC") for name in ("slurm", "htcondor", "gridengine", "maui")),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_recordings_have_no_finding(site, monkeypatch, folder, zone):
    """Their jobs last for seconds, so they are also audited with next to no allowance for clocks."""
    site.ingest(folder, options=("--tz", zone), status=None)
    assert site.values("SELECT count(*) > 20 FROM jobs") == [(True,)]
    assert not found(site)
    monkeypatch.setattr("jobtide.billing.audit.auditor.SLACK", 2)
    assert not found(site)


def test_a_statement_needs_its_findings_accepted(site):
    def close(month, *options):
        return jobtide("statement", "close", month, "--config", site.config, "--yes", *options)

    site.configure("[[rate]]\ncpu_hour = 1\n")
    site.ingest(accounting(job(1, 0, 3, state="REQUEUED"), job(1, 2, 6), job(2, 0, 1, account="bio")))
    refused = close("2025-03")
    assert refused.status == 1 and "runs_overlap in default" in refused.err and "--accept-findings" in refused.err
    assert not site.sql("FROM statement_lines")
    assert "finding of the audit: runs_overlap" in close("2025-03", "--preview").err
    assert close("2025-03", "--accept-findings").status == 0

    shown = jobtide("statement", "show", "2025-03", "--config", site.config, "--pages", site.folder / "pages")
    assert "accepted finding of the audit: runs_overlap" in shown.err and "4.00 CPU-hours" in shown.err
    assert "runs overlap: 1" in (site.folder / "pages/2025-03-physics.html").read_text()
    assert "audit" not in (site.folder / "pages/2025-03-bio.html").read_text()

    # An adjustment has its month audited again, but what was accepted stays so.
    site.ingest(accounting(job(3, 0, 1)))
    assert close("2025-04").status == 0
    site.ingest(accounting(job(2, 0, 1, account="bio")), options=(*FORCE, "--cluster", "again"))
    refused = close("2025-05")
    assert refused.status == 1 and "counted_twice" in refused.err and "runs_overlap" not in refused.err
    assert "--since 2025-03-01T09:00:00Z" in refused.err

    # A statement from before there was an audit.
    header = site.lake / "statements/2025-04/statement.json"
    header.write_text(
        json.dumps({key: value for key, value in json.loads(header.read_text()).items() if key != "accepted"})
    )
    assert jobtide("statement", "show", "2025-04", "--config", site.config).status == 0


def test_each_accounts_hours_against_the_schedulers(site):
    site.ingest(
        accounting(
            *(job(1, 0, 1), job(2, 0, 3, account="bio", gpus=1), job(3, 0, 2, account="art")),
            *(job(4, 1, 2, account="made-up"), job(6, 0, 2, state="REQUEUED"), job(7, 0, 9)),
        )
    )
    answer = (
        *(booked(1, 0, 1), booked(2, 0, 2, "bio", "cpu=4,gres/gpu=1"), booked(3, 0, 2, "law"), booked(5, 0, 5, "lost")),
        f"6|REQUEUED|{T0 - HOUR}|None|{T0 + 2 * HOUR}|0||physics\n",  # Slurm 22.05 has lost its start
        *(booked(7, 0, 9), booked(8, 9, 10)),  # the last is after the lake's last update
    )
    stand_in_slurm(site, *answer)
    assert {
        each["problem"].split(" than")[0]: (each["jobs"], each["cpu_hours"], each["gpu_hours"]) for each in audit(site)
    } == {
        "the lake has more hours for account bio": (["2"], 4, 1),
        "the lake has more hours for account art": (["3"], 8, 0),
        "the lake has fewer hours for account law": (["3"], 8, 0),
        "the lake has more hours for account made-up": (["4"], 4, 0),
        "the lake has fewer hours for account lost": (["5"], 20, 0),
    }
    site.write("bin/sacctmgr", "#!/bin/sh\necho PurgeJobAfter = 1 days\n")
    assert not audit(site)


def test_a_suspension_after_a_resize_that_repeats_the_first_start(site):
    """Slurm 22.05 counts Elapsed from that start. Of the three hours after the resize, the job ran for two."""
    site.ingest(accounting(job(1, 0, 1, state="RESIZING"), job(1, 0, 4, wait=-1, suspended=1)))
    stand_in_slurm(site, booked(1, 0, 1), f"1|COMPLETED|{T0 + HOUR}|{T0}|{T0 + 4 * HOUR}|{3 * HOUR}|cpu=4|physics\n")
    assert site.values("SELECT run_seconds FROM jobs ORDER BY attempt") == [(HOUR,), (2 * HOUR,)]
    assert not audit(site)


def test_forget_covers_an_accepted_finding(site):
    """An account, and so a finding about it, may be named after its user."""
    site.ingest(accounting(job(1, 0, 1, user="annabel", account="annabel"), job(2, 0, 9, user="bo")))
    stand_in_slurm(site, booked(2, 0, 9))
    site.configure(f"{site.config.read_text()}[[rate]]\ncpu_hour = 1\n")
    closed = jobtide("statement", "close", "2025-03", "--config", site.config, "--accept-findings")
    header = site.lake / "statements/2025-03/statement.json"
    assert closed.status == 0 and "account annabel" in header.read_text()
    assert jobtide("forget", "annabel", "--config", site.config, "--yes").status == 0
    shown = jobtide("statement", "show", "2025-03", "--config", site.config)
    assert "accepted finding of the audit: accounting" in shown.err and "annabel" not in header.read_text()
