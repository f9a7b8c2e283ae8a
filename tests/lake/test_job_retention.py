"""`keep_jobs` goes by when a job ended, and not by when jobtide saw it."""

import time
from datetime import UTC, datetime

import pytest

from jobtide.core.cluster import Ports
from jobtide.core.processor import Processor
from jobtide.lake.layout import Lake
from jobtide.lake.writer import LakeWriter
from jobtide.runtime.pipeline import STATE
from tests.support import billing
from tests.support.kit import jobtide
from tests.support.simulation import T0, Attempt, sacct


def job(number, started, ended, state="COMPLETED"):
    """Times are in days before now."""
    start, end = (
        datetime.fromtimestamp(time.time() - days * 86400, UTC).strftime("%FT%T") for days in (started, ended or 0)
    )
    return f"{number}|ann|bio|gpu|{state}|{start}|{start}|{end if ended else 'Unknown'}|g1|cpu=4,gres/gpu=2\n"


@pytest.fixture
def site(site):
    site.configure('keep_jobs = "90d"')
    billing.land(site, job(1, 1100, 1099), job(2, 100, 80), job(3, 100, None, "RUNNING"), job(4, 92.5, 92))
    return site


def upkeep(site):
    site.ingest(billing.HEADER, options=("--config", site.config))


def jobs(site):
    return [site.values(f"SELECT DISTINCT job_id FROM {table} ORDER BY 1") for table in ("job_events", "gres_events")]


def test_old_jobs_go_whole_and_reports_say_so(site):
    kept = site.sql("FROM jobs WHERE job_id IN ('2', '3') ORDER BY job_id")
    upkeep(site)
    assert site.sql("FROM jobs ORDER BY job_id") == kept and jobs(site) == [[("2",), ("3",)]] * 2
    assert "keep_jobs has removed" in billing.run(site, "report", "gpu-hours", "--since", "95d")[1]
    assert "keep_jobs" not in billing.run(site, "report", "gpu-hours", "--since", "89d")[1]
    assert jobtide("verify", "--lake", site.lake).status == 0


def test_a_file_with_nothing_left_is_removed(new_site):
    site = new_site().configure('keep_jobs = "90d"')
    billing.land(site, job(1, 1100, 1099), options=("--config", site.config))
    assert not Lake(site.lake).files("job") and jobtide("verify", "--lake", site.lake).status == 0


def test_repair_does_not_bring_them_back(site):
    upkeep(site)
    for path in Lake(site.lake).files("job"):
        path.unlink()
    assert jobtide("verify", "--repair", "--lake", site.lake).status == 0
    assert jobs(site) == [[("2",), ("3",)]] * 2


def test_they_leave_the_state_too(site):
    upkeep(site)
    with LakeWriter(Lake(site.lake)) as writer:
        processor = Processor(*writer.saved_like(STATE).values(), ports=Ports(shelf=writer.shelf))
        processor.shelve()
        assert sorted(key.partition("/")[2] for page in writer.shelf.pages() for key, *_ in page) == ["2", "3"]


def test_no_trace_stays_in_the_ledgers_file(new_site):
    site = new_site().configure('keep_jobs = "90d"')
    site.ingest(sacct([Attempt(n, T0 - 10**8, T0 - 10**8, T0 - 10**8 + 9, user="zelda") for n in range(1, 200)]))
    assert site.values("SELECT count(*) FROM jobs") == [(199,)]
    upkeep(site)
    assert not site.sql("FROM jobs") and b"zelda" not in Lake(site.lake).ledger.read_bytes()
