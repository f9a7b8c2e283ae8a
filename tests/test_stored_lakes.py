"""Each archive in stored_lakes/ is a lake as one format version wrote it. All must open whole, and go on.

`python -m tests.test_stored_lakes` adds today's version. An archive is never written again.
"""

import os
import subprocess
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from jobtide.consumer import subscribe
from jobtide.lake.layout import VERSION
from tests.kit import PROGRAM, ROOT, jobtide
from tests.simulation import T0, Attempt, polls, sacct

STORED = ROOT / "tests" / "stored_lakes"
JOBS = [Attempt(1, T0, T0 + 5, T0 + 25, gpus={"gpu01": [0, 1]}), Attempt(2, T0, T0 + 35), Attempt(3)]
OPTIONS = ("--tz", "UTC", "--cluster", "stored")


def store():
    """Two polls, and an input of every format so that every tracker has state. Paths are relative: they are stored."""
    fixtures = ROOT / "tests" / "fixtures"
    inputs = sorted(str(path.relative_to(fixtures)) for path in fixtures.glob("*/*.*") if ".events." not in path.name)
    with tempfile.TemporaryDirectory() as folder, (STORED / f"{VERSION}.tar.gz").open("xb") as archive:
        ingest = [*PROGRAM, "ingest", "--lake", lake := Path(folder) / "lake"]
        subprocess.run([*ingest, "--tz", "UTC", *inputs], cwd=fixtures, env=os.environ | {"TZ": "UTC"})
        subprocess.run([*ingest, *OPTIONS, "-"], input=polls(JOBS, 10, 20).encode(), check=True)
        list(subscribe(lake=lake, group="bills", follow=False))
        subprocess.run(["tar", "--numeric-owner", "-cz", "lake"], cwd=folder, stdout=archive, check=True)


@pytest.fixture(params=sorted(STORED.glob("*.tar.gz")), ids=lambda path: path.name)
def stored(request, site):
    subprocess.run(["tar", "-xf", request.param], cwd=site.folder, check=True)
    return site


def test_todays_version_is_stored():
    assert (STORED / f"{VERSION}.tar.gz").exists()


def test_all_events_are_read_and_the_archive_replays(stored):
    files = stored.lake.glob("*_events/*/*.parquet")
    assert stored.ids() == sorted(each for path in files for each in pq.read_table(path)["event_id"].to_pylist())
    assert jobtide("replay", stored.folder / "again", "--lake", stored.lake).status == 0
    before, again = (
        jobtide("events", "--cluster", "stored", "-o", "csv", "--lake", lake).out
        for lake in (stored.lake, stored.folder / "again")
    )
    assert again == before and "job 1 seen RUNNING" in before


def test_state_ledger_and_group_go_on_where_they_were(stored):
    stored.ingest(polls(JOBS, 20), polls(JOBS[:2], 40, 50), sacct(JOBS[:1]), options=OPTIONS)
    news = subscribe(
        "job.seen", "job.state_changed", "job.vanished", "gres", lake=stored.lake, group="bills", follow=False
    )
    assert sorted(event.summary for event in news) == [
        "job 1 RUNNING -> COMPLETED",
        "job 1 released 2 gpu:a100 on gpu01 [0,1]",
        "job 2 PENDING -> RUNNING",
        "job 3 PENDING -> UNKNOWN",
    ]


if __name__ == "__main__":
    store()
