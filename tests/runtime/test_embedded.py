"""`jobtide run` in one process, and its config."""

import gzip
import sys
import urllib.request

import pytest

from jobtide.lake import manifest
from jobtide.lake.layout import Lake
from scripts.kafka import free_port
from tests.support.kit import EXAMPLES, jobtide, wait_for
from tests.support.simulation import T0, Attempt, polls, sacct

TAIL = '[[source]]\nname = "pages"\ntail = "spool/*"\ntz = "UTC"\n'
JOB = Attempt(7, T0, T0 + 10, T0 + 100, gpus={"g1": [0]})


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("[sw]*/*")), ids=lambda path: path.name)
def test_tailing_gives_the_events_of_ingest(new_site, path):
    ingested, tailed = new_site(), new_site().configure(TAIL)
    ingested.ingest(path)
    tailed.write(f"spool/{path.name}", path.read_bytes())
    tailed.run_until_idle()
    assert tailed.ids() == ingested.ids()


def test_a_half_written_snapshot_waits(site):
    text = polls([JOB], 20)
    cut = text.index("GRES=gpu") + 5
    site.configure(TAIL).write("spool/a.txt", text[:cut])
    site.run_until_idle()
    assert site.types() == []
    site.write("spool/a.txt", text)
    site.write("spool/b.txt", polls([JOB], 110))
    for _ in range(2):
        site.run_until_idle()
        assert site.types() == ["job.seen", "gres.allocated", "job.state_changed", "gres.released"]


def test_a_rotated_log_gives_every_line_once(site):
    lines = (EXAMPLES / "slurm" / "slurmctld.log").read_bytes().splitlines(keepends=True)
    site.configure(TAIL).write("spool/ctl.log", b"".join(lines[:80]))
    site.run_until_idle()
    site.write("spool/ctl.log.1.gz", gzip.compress(b"".join(lines[:120])))
    site.write("spool/ctl.log", b"".join(lines[120:]))
    site.run_until_idle()
    assert site.values("SELECT count(*), count(DISTINCT job_id) FROM job_events WHERE type = 'job.seen'") == [(32, 31)]


@pytest.mark.parametrize("polled_first", [True, False])
def test_backfill_beside_a_live_collector(site, polled_first):
    def poll():
        # A tailed snapshot counts only once its file is quiet, which may be after all else here is done.
        site.write("spool/a.txt", polls([JOB], 20))
        wait_for(lambda: site.values("FROM gres_events WHERE indices = [0]"))

    process = site.configure(f'flush = "1s"\n{TAIL}').start()
    wait_for(lambda: "running" in site.log.read_text())
    if polled_first:
        poll()
    accounts = site.write(
        "sacct.txt", sacct([JOB, *(Attempt(n, T0 - n * 9999, T0 - n * 9998, T0 - n * 9997) for n in range(8, 5000))])
    )
    assert "another jobtide" in site.ingest(accounts, status=1).err
    assert site.start().wait(60) == 1 and "another jobtide" in site.log.read_text()
    for _ in range(2):
        assert (
            "handed to the running pipeline"
            in site.ingest(accounts, options=("--config", site.config, "--tz", "UTC")).err
        )
        assert site.values("SELECT count(*), count(*) FILTER (state = 'COMPLETED') FROM jobs") == [(4993, 4993)]
    if not polled_first:
        poll()
    site.stop(process)
    assert site.values("SELECT gpu_index, gpu_hours * 3600 FROM gpu_allocations") == [(0, 90)]
    assert site.values("SELECT bool_and(backfill) FROM job_events") == [(True,)]


def test_metrics_and_health(site):
    port = free_port()
    site.configure(f"metrics = {port}\n{TAIL}").write("spool/a.txt", polls([JOB], 20, 110))
    process = site.start()
    wait_for(lambda: "running" in site.log.read_text())

    def get(path):
        return urllib.request.urlopen(f"http://127.0.0.1:{port}/{path}").read().decode()

    wait_for(lambda: 'jobtide_events_total{type="gres.released"} 1.0' in get("metrics"))
    assert 'jobtide_source_last_data_seconds{source="pages"}' in get("metrics") and get("healthz") == "ok\n"
    site.stop(process)
    assert len(site.events()) == 4  # SIGTERM did not wait for the flush


def test_pseudonyms_are_keyed_and_stable(new_site):
    names = []
    for key in ("one", "one", "two"):
        site = new_site().configure('pseudonym_key_file = "key"')
        site.write("key", key)
        catalog = EXAMPLES / "workqueue" / "catalog.jsonl.gz"
        site.ingest(
            polls([Attempt(7, T0, T0 + 5, user="zelda", gpus={"g": [0]})], 20),
            "zelda's notes\n",
            catalog,
            options=("--config", site.config),
            status=1,
        )
        assert "zelda" not in str(site.events()) and "labops" not in str(site.events())
        names += site.values(
            "SELECT DISTINCT user_name FROM (SELECT user_name FROM jobs UNION ALL SELECT user_name FROM gres_events)"
        )
    assert len(names) == 3 and names[0] == names[1] != names[2]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('lakes = "x"', "lakes: unknown key"),
        (TAIL + "evry = 3", "source[1].evry: unknown key"),
        (TAIL + 'command = ["x"]', "exactly one of"),
        (TAIL + TAIL, "two sources are named"),
        (TAIL + 'every = "soon"', "expected a duration"),
        (TAIL + 'token_file = "x"', "applies only to url"),
        ('[[source]]\nname = "a"\ncommand = "squeue --json"', "must be a list"),
        ('[[source]]\nname = "a"\ntopic = "t"', "needs a [kafka]"),
        ('[kafka]\npassword = "hunter2"', "kafka.password: unknown key"),
        ("metrics = 99999", "expected a port"),
        ("lake = ", "not valid TOML"),
    ],
)
def test_a_mistake_in_the_config(site, text, cause):
    result = jobtide("run", "--config", site.configure(text).config)
    assert result.status == 2 and cause in result.err and "hunter2" not in result.err


def test_commits_that_outlast_the_flush_interval_leave_time_for_a_backlog(site):
    slow = (
        "import time; from jobtide.lake.writer import LakeWriter as W; publish = W._publish\n"
        "W._publish = lambda self: time.sleep(0.6) or publish(self)\nimport jobtide.__main__"
    )
    for number in range(30):
        site.write(f"spool/{number:02}", polls([Attempt(number + 1, T0)], 10 * number))
    site.configure(f'flush = "0.5s"\n{TAIL}').run_until_idle(program=[sys.executable, "-c", slow])
    assert site.types().count("job.seen") == 30
    assert manifest.last_commit(manifest.read(Lake(site.lake))) < 15
