"""Maui and Moab. Expected values are the recording's truth.json, or were read from the input."""

import gzip
import json
import os
from datetime import UTC, datetime

import pytest

from tests.support.kit import RECORDINGS, ROOT, jobtide
from tests.support.pbs import TIMES, showq, stats

FOLDER = RECORDINGS / "maui"
POLLS, STATS, LOG = (FOLDER / f"{name}.txt.gz" for name in ("showq-polls", "stats", "maui-log-job-lines"))
TRUTH = json.loads(gzip.decompress((FOLDER / "truth.json.gz").read_bytes()))
HEADER = ROOT / "tests" / "fixtures" / "maui-header" / "pasted.txt"
STATES = {"Completed": "COMPLETED", "Removed": "CANCELLED"}


def saved(site, name, text, at):
    os.utime(path := site.write(name, text), (at, at))
    return path


@pytest.mark.parametrize(
    "steps",
    [[[STATS]], [[POLLS, STATS, LOG]], [[POLLS], [STATS]], [[STATS], [LOG], [POLLS]], [[LOG], [POLLS], [STATS]]],
)
def test_ended_jobs_agree_with_the_truth_in_any_order(site, steps):
    for inputs in steps:
        site.ingest(*inputs)
    columns = (
        f"job_id, attempt, state, exit_code, user_name, account, partition, cpus, time_limit_seconds, nodes, {TIMES}"
    )
    ended = [job for job in TRUTH["jobs"] if job["stats_state"]]
    assert site.values(f"SELECT {columns} FROM jobs WHERE job_id NOT IN ('48213', '48220') ORDER BY 1") == sorted(
        (job["id"], 0, STATES[job["stats_state"]], None, job["user"], job["account"], job["queue"], job["procs"],
         job["wallclock_limit_s"], job["nodes"] or [], job["submit"], job["start"], job["end"])
        for job in ended
    )  # fmt: skip
    endings = "SELECT count(*) FROM job_events WHERE type IN ('job.seen', 'job.state_changed') AND job_id <> '48220'"
    assert site.values(f"{endings} AND to_state IN ('COMPLETED', 'CANCELLED')") == [(len(ended),)]


def test_polls_alone_claim_no_ending_that_they_did_not_see(site):
    site.ingest(POLLS, options=())
    expected = []
    for job in (job for job in TRUTH["jobs"] if job["showq"]):
        last, ran = job["showq"][-1], any(seen["section"] == "ACTIVE" for seen in job["showq"])
        state = "UNKNOWN" if last["last_poll"] < TRUTH["poll_times"][-2] else "RUNNING"
        expected.append((job["id"], STATES.get(last["state"], state), job["start"] if ran else None, None))
    assert site.values("SELECT job_id, state, epoch(started_at)::BIGINT, ended_at FROM jobs ORDER BY 1") == sorted(
        expected
    )
    held = "SELECT reason FROM job_events WHERE job_id = '48230' AND type = 'job.updated' ORDER BY occurred_at"
    assert site.values(held) == [("JobHeldAdmin",), (None,)]


def test_the_log_finds_its_year_and_zone_in_its_own_lines(site):
    copied_later = saved(site, "maui.log", gzip.decompress(LOG.read_bytes()), 1_900_000_000)
    site.ingest(copied_later, options=("--tz", "Asia/Tokyo"))
    # The simulator logs its first job a pass early.
    assert site.values(f"SELECT job_id, {TIMES} FROM jobs WHERE job_id <> '48211' ORDER BY 1") == sorted(
        (job["id"], job["submit"], job["start"], job["end"]) for job in TRUTH["jobs"] if job["id"] != "48211"
    )


def test_a_slice_of_the_full_log_adds_nothing_to_its_job_lines(site):
    site.ingest(LOG)
    jobs = site.sql("FROM jobs ORDER BY run_key")
    site.ingest(FOLDER / "maui-log-slice.txt.gz")
    assert site.sql("FROM jobs ORDER BY run_key") == jobs


@pytest.mark.parametrize("pieces", [1, 4])
def test_the_log_runs_forwards_through_the_repeated_hour(site, pieces):
    lines = [f"10/26 02:{minute}:00 INFO:     starting job '{job}'\n" for job, minute in enumerate((10, 50, 15, 55))]
    site.configure('[[source]]\nname = "log"\ntail = "maui.log"\ntz = "Europe/Berlin"')
    for count in range(4 // pieces, 5, 4 // pieces):
        saved(site, "maui.log", "".join(lines[:count]), 1_761_500_000 + count)
        site.run_until_idle()
    assert [at for (at,) in site.values("SELECT started_at FROM jobs ORDER BY job_id")] == [
        f"2025-10-26T{time}:00Z" for time in ("00:10", "00:50", "01:15", "01:55")
    ]


def test_polls_through_the_repeated_hour(site):
    first, second = ("1", "Sun Oct 26 02:20:00"), ("2", "Sun Oct 26 02:25:00")
    site.ingest(
        showq("Sun Oct 26 02:30:00 CEST 2025", [first])
        + showq("Sun Oct 26 02:10:00 CET 2025", [first])
        + showq("Sun Oct 26 02:30:00 CET 2025", [first, second]).replace("ana Running 4", "ana Running 5"),
        options=(),
    )
    assert site.values("SELECT job_id, started_at FROM jobs ORDER BY 1") == [
        ("1", "2025-10-26T00:20:00Z"),
        ("2", "2025-10-26T01:25:00Z"),
    ]


def test_a_date_is_in_the_latest_year_that_fits_its_weekday(site):
    waiting = [("1", "Wed Dec 31 23:59:00"), ("2", "Thu Feb 29 08:00:00"), ("3", "Wed Jan  1 00:01:00")]
    site.ingest(showq("2026-01-01T00:05:00Z", idle=waiting))
    assert [at[:10] for (at,) in site.values("SELECT submitted_at FROM jobs ORDER BY job_id")] == [
        "2025-12-31",
        "2024-02-29",
        "2025-01-01",
    ]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda poll: poll + "\nNOTE:  output truncated\n",
        lambda poll: poll.partition("Total Jobs")[0],
        lambda poll: poll.replace("Total Jobs: 0", "Total Jobs: 1"),
        lambda poll: poll.partition("\n")[0] + "\nERROR:    cannot send request to server a:42559\n",
    ],
)
def test_a_poll_that_is_not_whole_ends_no_job(site, spoil):
    polls = "".join(spoil(showq(f"2026-03-02T08:0{minute}:00Z")) for minute in (3, 4, 5))
    site.ingest(showq("2026-03-02T08:02:00Z", [("1", "Mon Mar  2 08:01:00")]) + polls, status=None)
    assert site.values("SELECT state FROM jobs") == [("RUNNING",)]


def test_a_job_that_goes_back_to_idle_is_in_its_next_attempt(site):
    waiting = [("1", "Mon Mar  2 08:00:00")]
    site.ingest(
        showq("2026-03-02T08:00:30Z", idle=waiting)
        + showq("2026-03-02T08:02:00Z", [("1", "Mon Mar  2 08:01:00")])
        + showq("2026-03-02T08:03:00Z", idle=waiting)
        + showq("2026-03-02T08:04:00Z", [("1", "Mon Mar  2 08:03:30")]),
        stats("1", 1772438400, 1772438610, 1772439000),
    )
    assert site.values(f"SELECT attempt, state, {TIMES} FROM jobs ORDER BY 1") == [
        (0, "REQUEUED", 1772438400, 1772438460, None),
        (1, "COMPLETED", 1772438400, 1772438610, 1772439000),
    ]


def test_an_id_that_is_used_again_is_another_job(site):
    site.ingest(stats("1", 1772438400, 1772438410, 1772438500) + stats("1", 1772450000, 1772450010, 1772450100))
    assert site.values("SELECT attempt, state, run_seconds FROM jobs") == [(0, "COMPLETED", 90)] * 2


def test_history_overrules_the_trace_that_the_simulator_was_given(site):
    wish = stats("1", 1772438400, 1772438400, 1772439999).replace("n1:n2", "[NONE]")
    site.ingest(stats("1", 1772438400, 1772438700, 1772438800, state="Removed"), wish)
    assert site.values("SELECT state, run_seconds FROM jobs") == [("CANCELLED", 100)]


def test_spaces_in_a_command_shift_no_field(site):
    site.ingest(stats("1", 1772438400, 1772438410, 1772438500, command="my run 2 #1.sh"))
    assert site.values("SELECT cpus, memory_bytes, nodes FROM jobs") == [(8, 2000 << 20, ["n1", "n2"])]


def test_a_cut_stats_line_is_rejected(site):
    line = stats("1", 1772438400, 1772438410, 1772438500)
    assert ":2: not a whole stats record" in site.ingest(line + line[: line.index(":n2")] + "\n", status=1).err


def test_parts_of_the_queue(site):
    site.ingest(FOLDER / "showq-variants.txt")
    truth = {job["id"]: job for job in TRUTH["jobs"]}
    jobs = site.sql("SELECT job_id, state, user_name, epoch(started_at)::BIGINT AS start FROM jobs")
    assert len(jobs) == 22
    for job in jobs:
        real = truth[job["job_id"]]
        expected = ("RUNNING", real["start"]) if real["start"] <= 1767222300 else ("PENDING", None)
        assert (job["user_name"], job["state"], job["start"]) == (real["user"], *expected)


@pytest.mark.parametrize("name", ["checkjob.txt", "diagnose-n.txt"])
def test_other_output_is_rejected_by_name(site, name):
    assert (
        f"{name}:2: this is the output of {name.partition('.')[0].removesuffix('-n')}"
        in site.ingest(FOLDER / name, status=1).err
    )
    assert not site.sql("FROM jobs")


def test_successive_copies_of_the_configuration(site):
    first = (FOLDER / "maui.cfg").read_text()
    second = first.replace("00:01:00", "00:00:30  # faster").replace("DEFERCOUNT ", "#DEFERCOUNT ")
    second += "QOSCFG[hi] \\\n  MAXJOB=2\nFSPOLICY DEDICATEDPS\n"
    for at, text in enumerate([first, "# tidied\n" + first.replace("  ", " "), second, first]):
        site.ingest(saved(site, "maui.cfg", text, 1_700_000_000 + at))
    changes = [
        ("DEFERCOUNT", "2", None),
        ("FSPOLICY", None, "DEDICATEDPS"),
        ("QOSCFG[hi]", "PRIORITY=1000", "PRIORITY=1000 MAXJOB=2"),
        ("RMPOLLINTERVAL", "00:01:00", "00:00:30"),
    ]
    query = "SELECT name, old_value, value FROM config_events WHERE type = 'config.changed' ORDER BY occurred_at, name"
    assert site.values(query) == changes + [(name, new, old) for name, old, new in changes]
    before = site.ids()
    site.ingest(saved(site, "backup.cfg", second, 1_600_000_000))
    assert site.ids() == before


def test_a_polled_configuration_shows_a_change_and_its_reversal(site):
    site.configure('[[source]]\nname = "cfg"\ncommand = ["cat", "maui.cfg"]')
    for level in (3, 7, 3):
        site.write("maui.cfg", f"SERVERHOST head\nLOGLEVEL {level}\n")
        site.run_until_idle()
    changes = site.events("--type", "config.changed")
    assert [(event["old_value"], event["value"]) for event in changes] == [("3", "7"), ("7", "3")]


def test_pseudonyms_cover_the_configuration(site):
    site.write("key", "k" * 32).chmod(0o600)
    site.configure('pseudonym_key_file = "key"')
    path = site.write("maui.cfg", "ADMIN1 amara\nUSERCFG[amara] MAXJOB=4 EMAILADDRESS=a@b.org\nAMCFG[x] CSKEY=s3cret\n")
    assert jobtide("ingest", path, "--config", site.config).status == 0
    assert len(events := site.events()) == 3
    assert not any(word in str(events) for word in ("amara", "b.org", "s3cret"))


def test_a_rebuild_changes_a_limit(site):
    site.ingest(saved(site, "a.h", HEADER.read_text(), 1_700_000_000))
    site.ingest(saved(site, "b.h", "#define MAX_MTASK (1 << 13)\n" + HEADER.read_text(), 1_700_000_001))
    assert site.values("SELECT name, value FROM scheduler_limits WHERE name LIKE '%TASK%' ORDER BY 1") == [
        ("MAX_MTASK", 8192),
        ("MAX_MTASK_PER_JOB", 8192),
    ]
    assert site.types().count("config.changed") == 2


def test_headroom_in_the_recording(site):
    site.ingest(HEADER, STATS)
    ended = [job for job in TRUTH["jobs"] if job["stats_state"]]
    peak = max(sum(other["submit"] <= job["submit"] < other["end"] for other in ended) for job in ended)
    tasks = max(job["procs"] for job in ended)
    query = (
        "SELECT resource, value, observed, headroom FROM limit_headroom WHERE resource <> 'nodes_per_job' ORDER BY 1"
    )
    assert site.values(query) == [
        ("classes", 16, 3, 10),
        ("nodes", 640, 8, 632),
        ("queued_jobs", None, peak, None),  # that limit is in another header
        ("tasks_per_job", 2048, tasks, 2048 - tasks),
    ]


def test_full_tables(site):
    site.ingest(HEADER, "#define MMAX_JOB 4096\n", FOLDER / "stats-20-classes.txt")
    assert site.values("SELECT observed, headroom FROM limit_headroom WHERE resource = 'classes'") == [(13, 0)]
    at = datetime(2026, 3, 2, 8, 2, tzinfo=UTC).timestamp()
    log = saved(site, "maui.log", (FOLDER / "maui-log-overflow-lines.txt").read_text(), at + 60)
    site.ingest(
        log, FOLDER / "showq-truncated.txt.gz", options=("--tz", "UTC", "--captured-at", "2026-03-02T08:02:00Z")
    )
    assert site.values("SELECT observed, exceeded_at FROM limit_headroom WHERE resource = 'queued_jobs'") == [
        (3867, "2026-03-02T08:02:00Z")
    ]
    assert site.values("SELECT name FROM config_events WHERE type = 'config.exceeded' ORDER BY 1") == [
        ("MAX_SBUFFER",),
        ("MMAX_JOB",),
    ]


def test_the_pasted_header(site, samples):
    site.ingest(samples / "reference" / "maui-header.txt", options=())
    limits = dict(site.values("SELECT name, value FROM scheduler_limits"))
    wanted = {"MAX_MNODE": 5120, "MAX_MTASK": 4096, "MAX_MCLASS": 16, "MAX_MGRES": 4, "MAX_MTASK_PER_JOB": 4096}
    assert limits.items() >= (wanted | {"MAX_LONG": 2**31 - 1, "MAX_MEFFINF": 50_000_000}).items()


def test_public_files(site, samples):
    public = samples / "maui" / "public"
    site.ingest(public / "moab-showq.txt", options=("--tz", "Europe/Brussels", "--captured-at", "2014-09-12T12:00:00"))
    assert site.values("SELECT state, reason, count(*) FROM jobs GROUP BY ALL ORDER BY 3") == [
        ("PENDING", "JobHeldAdmin", 6),
        ("PENDING", None, 60),
        ("RUNNING", None, 62),
    ]
    assert site.values("SELECT cpus, started_at FROM jobs WHERE job_id = '20034446'") == [(20, "2014-09-12T08:57:10Z")]
    site.ingest(public / "salomon-workload.trace", public / "salomon-maui.cfg")
    assert site.values("SELECT partition, cpus, run_seconds, account FROM jobs WHERE job_id = '0'") == [
        ("qfree", 48, 175, "1003")
    ]
    values = dict(site.values("SELECT name, value FROM config_events"))
    assert (values["FSINTERVAL"], values["RESDEPTH"]) == ("168:00:00", "3")
