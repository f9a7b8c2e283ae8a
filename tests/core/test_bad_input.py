"""Input that is cut, saved another way, or past a limit."""

import gzip
import resource
import subprocess
from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
import zstandard

from tests.support.kit import EXAMPLES, PROGRAM, jobtide
from tests.support.simulation import SACCT_HEADER, T0, Attempt, captured, json_poll, listing, poll, polls, sacct, utc

JOBS = [Attempt(n, T0, T0 + 10, gpus={f"g{n}": [0, 1]}) for n in (1, 2, 3)]
WHOLE = listing(JOBS, T0 + 50)


@pytest.mark.parametrize(
    ("body", "reported"),
    [
        ("", "source.failed"),
        ("slurm_load_jobs error: Unable to contact slurm controller (connect failure)\n", "source.failed"),
        (WHOLE[: WHOLE.index("GRES=gpu") + 5] + "\n", "source.rejected"),
        (WHOLE[: WHOLE.index("JobState=RUN") + 12] + "\n", "source.rejected"),
        (WHOLE[: WHOLE.rindex("JobId=") + 8] + "\n", "source.rejected"),
        (WHOLE[:300] + "\0" * 2000 + WHOLE[2300:], "source.rejected"),
        ("\0" * 4000 + "\n", "source.rejected"),
        ("<html>502 Bad Gateway</html>\n", "source.rejected"),
    ],
    ids=["empty", "error", "after GRES=", "in the state", "in the id", "hole", "only NULs", "other text"],
)
def test_a_damaged_poll_is_reported_and_ends_nothing(site, body, reported):
    damaged = "".join(captured(T0 + at) + body for at in (50, 80, 110))
    site.ingest(polls(JOBS, 20) + damaged + polls(JOBS, 140), status=int(reported == "source.rejected"))
    assert site.types("--type", "job,gres") == ["job.seen", "gres.allocated"] * 3
    assert reported in site.types()


@pytest.mark.parametrize(
    "body", ['{"errors": [{"error": "no controller"}], "jobs": []}\n', '{"jobs": [{"job_id": 1,\n']
)
def test_a_damaged_json_poll_ends_nothing(site, body):
    damaged = "".join(captured(T0 + at) + body for at in (50, 80, 110))
    site.ingest(json_poll(JOBS, T0 + 20) + damaged + json_poll(JOBS, T0 + 140), status=None)
    assert site.types("--type", "job,gres") == ["job.seen", "gres.allocated"] * 3
    assert site.types("--type", "source.failed,source.rejected")


def test_a_log_goes_on_after_a_long_hole(site):
    result = site.ingest(bytes(5 << 20) + (EXAMPLES / "slurm" / "slurmctld.log").read_bytes(), status=1)
    assert "1 reject" in result.err and len(site.sql("FROM jobs")) == 32


def test_carriage_returns_alone_are_named(site):
    log = (EXAMPLES / "slurm" / "slurmctld.log").read_bytes()
    assert "carriage return" in site.ingest(log.replace(b"\n", b"\r"), status=1).err


def test_one_snapshot_cut_between_records_ends_nothing(site):
    site.ingest(polls(JOBS, 20) + polls(JOBS[:1], 50) + polls(JOBS, 80) + polls(JOBS[:1], 110))
    assert site.types() == ["job.seen", "gres.allocated"] * 3


def test_a_hole_in_a_log_loses_only_its_own_line(site):
    lines = (
        "[2025-03-01T09:00:00.000] _job_complete: JobId=1 WEXITSTATUS 1",
        "[2025-03-01T09:00:09.000] _job_complete: JobId=2 WEXITSTATUS 0\n",
    )
    assert "NUL" in site.ingest(("\0" * 512).join(lines), status=1).err
    assert site.values("SELECT job_id FROM jobs") == [("2",)]


def test_unreadable_input_is_named_and_stops_nothing_else(site):
    cut = site.write("cut.txt.gz", gzip.compress(polls(JOBS, 20).encode())[:-30])
    cut_zstd = site.write("cut.txt.zst", zstandard.compress(polls(JOBS, 20).encode())[:-30])
    inputs = site.write("notes.txt", "\n\nShopping list\n"), site.folder / "missing.txt", cut, cut_zstd
    result = site.ingest(*inputs, polls(JOBS, 50), status=1)
    for words in (
        "notes.txt:3: not in any format",
        "missing.txt:1: cannot be read",
        "cut.txt.gz:",
        "cut.txt.zst:",
        "4 rejects",
    ):
        assert words in result.err
    assert len(site.events("--type", "source.rejected")) == 4
    assert len(site.sql("FROM jobs")) == 3


def test_a_rejected_record_is_located_and_keeps_no_personal_data(site):
    bad = (
        polls(JOBS, 20)
        .replace("\n   ", " ")
        .replace("JobId=2 JobName=fold UserId=ana(7001)", "JobId=2 JobName=a@b.org UserId=ana(7001 Ana Lee)")
    )
    site.ingest(bad.replace("NodeList=g2", "NodeList=g[2"), status=1)
    [rejected] = site.events("--type", "source.rejected")
    assert rejected["line"] == 5 and "g[2" in rejected["reason"]
    assert "Lee" not in rejected["text"] and "b.org" not in rejected["text"]


SAMPLES = "SELECT count(*), sum(util_percent) FROM gpu_samples GROUP BY node ORDER BY node"
SAVED = {
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "bom": lambda data: b"\xef\xbb\xbf" + data,
    "blank lines": lambda data: b"\n\n" + data + b"\n\n\n",
    "title": lambda data: b"Cluster report, week 52\n\n" + data,
    "prompt": lambda data: b"[ana@login01 ~]$ cat saved\n" + data + b"[ana@login01 ~]$ ",
    "trailing spaces": lambda data: data.replace(b"\n", b"  \n"),
    "no final newline": lambda data: data.rstrip(b"\n"),
    "no-break spaces": lambda data: data.replace(b"\n   ", "\n\xa0\xa0\xa0".encode()),
    "stray byte": lambda data: b"r\xe9sum\xe9\n" + data.replace(b"/srv/lab/home/bo", b"/srv/lab/home/b\xf6"),
}


@pytest.mark.parametrize("how", SAVED)
@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("[sw]*/*")), ids=lambda path: path.name)
def test_a_file_as_people_save_it(new_site, path, how):
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    data = data.replace(b"line1\n\nJobId=999 JobName=ghost\n   JobState=FAILED", b"line1")  # its newlines would change
    clean, saved = new_site(), new_site()
    clean.ingest(data)
    saved.ingest(SAVED[how](data))
    assert saved.ids() + saved.sql(SAMPLES) == clean.ids() + clean.sql(SAMPLES) != []


@pytest.mark.parametrize(
    "stamp",
    [
        "Sat Mar  1 10:00:50 CET 2025",
        "Sat 01 Mar 2025 10:00:50 AM CET",
        "Sat, 01 Mar 2025 10:00:50 +0100",
        "2025-03-01T10:00:50+01:00",
        "2025-03-01 10:00:50 CET",
        "2025-03-01 10:00:50",
        "01.03.2025 10:00:50",
        "Sat Mar  1 09:00:50 UTC 2025",
        "1740819650",
    ],
)
def test_spellings_of_the_capture_time(site, stamp):
    site.ingest(
        f"captured {stamp}\n{listing(JOBS[:1], T0 + 50, ZoneInfo('Europe/Paris'))}", options=("--tz", "Europe/Paris")
    )
    assert site.values("SELECT observed_at, started_at FROM job_events") == [(utc(T0 + 50), utc(T0 + 10))]


@pytest.mark.parametrize(
    ("stamp", "cause"),
    [
        ("Sat Mar  1 14:30:50 IST 2025", "--tz"),
        ("01/03/2025 10:00:50", "ambiguous"),
        ("Mar 1 10:00", "incomplete"),
        ("week 9x", "cannot read"),
    ],
)
def test_a_capture_time_that_is_not_clear_is_refused(site, stamp, cause):
    assert cause in site.ingest(f"captured {stamp}\n{WHOLE}", options=(), status=1).err
    assert not site.sql("FROM jobs")


def test_a_refused_file_can_be_given_again_with_a_zone(site):
    text = poll(JOBS[:1], T0 + 50, "Asia/Kolkata")
    site.ingest(text, options=(), status=1)
    site.ingest(text, options=("--tz", "Asia/Kolkata"))
    assert site.values("SELECT started_at FROM jobs") == [(utc(T0 + 10),)]


@pytest.mark.parametrize("named", [True, False], ids=["--tz", "captured line"])
@pytest.mark.parametrize(
    ("zone", "change"),
    [
        ("Europe/Paris", "2025-03-30T01:00Z"),
        ("Europe/Paris", "2025-10-26T01:00Z"),
        ("America/Los_Angeles", "2025-11-02T09:00Z"),
    ],
)
def test_daylight_saving_changes(site, zone, change, named):
    at = int(datetime.fromisoformat(change).timestamp())
    times = [
        (-5000, -4000, 1000),
        (-2000, -1500, -600),
        (-1900, 400, 1500),
        (300, 900, 2400),
        (-1000, -900, 5000),
        (-800, 4000, 4500),
    ]
    jobs = [Attempt(n, at + submit, at + start, at + end) for n, (submit, start, end) in enumerate(times, 1)]
    site.ingest(
        "".join(poll(jobs, at + t, zone) for t in range(-5000, 5400, 200)), options=("--tz", zone) if named else ()
    )
    found = site.values("SELECT submitted_at, started_at, ended_at, state FROM jobs ORDER BY job_id")
    assert found == [(utc(job.submit), utc(job.start), utc(job.end), "COMPLETED") for job in jobs]
    assert "job.updated" not in site.types()


def test_the_machines_zone_is_the_last_resort_and_is_said_once(site):
    files = [site.write(f"{n}.txt", JOBS[n].record(T0 + 50)) for n in (0, 1)]
    done = subprocess.run(
        [*PROGRAM, "ingest", *files, "--lake", site.lake], env={"TZ": "Asia/Tokyo"}, capture_output=True, text=True
    )
    assert done.stderr.count("Asia/Tokyo") == 1
    assert site.values("SELECT DISTINCT started_at FROM jobs") == [(utc(T0 + 10 - 9 * 3600),)]


def repeated(start, block, mebibytes):
    return gzip.compress(start.encode()) + gzip.compress(block.encode() * ((1 << 20) // len(block))) * mebibytes


PAST_A_LIMIT = {
    "host list": lambda: (polls(JOBS, 20).replace("NodeList=g1", "NodeList=n[1-999999999]"), "limit of 100,000"),
    "host product": lambda: (polls(JOBS, 20).replace("NodeList=g1", "NodeList=r[1-999]n[1-999]"), "limit of 100,000"),
    "index range": lambda: (polls(JOBS, 20).replace("IDX:0,1", "IDX:0-999999999"), "limit of 4,096"),
    "gpu count": lambda: (polls(JOBS, 20).replace("gres/gpu=2", "gres/gpu=999999999"), "limit of 1,000,000"),
    "record": lambda: (polls([replace(JOBS[0], comment="x" * (2 << 20))], 20), "limit of 1 MiB"),
    "json depth": lambda: ('{"jobs": [{"job_state": ""}, ' + "[" * 200_000 + "]" * 200_000 + "]}\n", "nested deeper"),
    "line": lambda: (repeated(SACCT_HEADER, "x", 20_000), "limit of 1 MiB"),
    "snapshot": lambda: (repeated(captured(T0), JOBS[0].record(T0), 2000), "limit of 256 MiB"),
    "json snapshot": lambda: (repeated('{\n "jobs": [\n', '  {"job_state": ""},\n', 2000), "limit of 256 MiB"),
    "decompressed": lambda: (repeated("", "?", 20_000), "not in any format"),
    "NULs": lambda: (repeated("", "\0", 20_000), "NUL bytes"),
}


@pytest.mark.parametrize("limit", PAST_A_LIMIT)
def test_input_past_a_limit_is_refused_within_a_gibibyte(site, limit):
    content, cause = PAST_A_LIMIT[limit]()
    path = site.write("input.gz" if isinstance(content, bytes) else "input.txt", content)

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))

    done = subprocess.run(
        [*PROGRAM, "ingest", path, "--lake", site.lake], preexec_fn=cap, capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
    assert cause in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("ingest", "x", "--tz", "Mars/Olympus"), "unknown time zone"),
        (("ingest", "x", "--format", "xml"), "choose from slurm-jobs"),
        (("ingest", "x", "--captured-at", "soon"), "--captured-at"),
        (("events", "--since", "whenever"), "--since"),
        (("sql", "SELECT stat FROM jobs"), "state"),
        (("run", "--config", "no/such.toml"), "cannot read"),
    ],
)
def test_a_mistake_on_the_command_line(site, arguments, cause):
    result = jobtide(*arguments, "--lake", site.lake)
    assert (result.status, result.out) == (2, "") and cause in result.err


@pytest.mark.parametrize(
    "end", ["2025/03/25 09:00:00", "25.03.2025 09:00:00", "3/25/2025 9:00:00", "25 Mar 2025 09:00:00"]
)
def test_sacct_with_other_dates_and_padding(site, end):
    site.ingest(f"JobID | State | End\n 5 | FAILED | {end} \n")
    assert site.values("SELECT job_id, state, ended_at FROM jobs") == [("5", "FAILED", "2025-03-25T09:00:00Z")]


@pytest.mark.parametrize(
    ("row", "cause"), [("5|FAILED|01/03/2025 09:00:00", "ambiguous"), ("5|FINE|Unknown", "'FINE' is no state")]
)
def test_a_sacct_row_that_is_not_clear(site, row, cause):
    assert cause in site.ingest(f"JobID|State|End\n{row}\n", status=1).err


def test_sacct_as_a_spreadsheet_saves_it(new_site):
    text = sacct([replace(job, end=T0 + 99, name="a;b") for job in JOBS])
    clean, saved = new_site(), new_site()
    clean.ingest(text)
    rows = [[f'"{cell}"' if ";" in cell else cell for cell in line.split("|")] for line in text.splitlines()]
    saved.ingest("\r\n".join([";".join(rows[0]).upper(), ";" * 14, *map(";".join, rows[1:])]).replace("01T09", "01 09"))
    assert saved.sql("FROM jobs ORDER BY ALL") == clean.sql("FROM jobs ORDER BY ALL") != []


def test_no_break_spaces_in_the_captured_line(site):
    site.ingest("captured Sat Mar  1 09:00:50 UTC 2025\n".replace(" ", "\xa0") + listing(JOBS[:1], T0 + 50))
    assert site.values("SELECT observed_at FROM job_events") == [(utc(T0 + 50),)]
