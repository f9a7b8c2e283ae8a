"""The lake in analysts' own tools, and the manual's pages about that."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import duckdb
import pytest

import jobtide as package
from jobtide.lake.layout import Lake
from jobtide.model.schemas import FAMILIES
from scripts import column_reference
from tests.support.kit import EXAMPLES, RECORDINGS, ROOT, Site, jobtide
from tests.support.simulation import T0, Attempt, sacct

MANUAL = (ROOT / "docs" / "analysis.md").read_text()
ATTEMPTS = len(json.loads((RECORDINGS / "slurm" / "truth.json").read_text())["jobs"])


def job(number):
    return sacct([Attempt(number, T0, T0, T0 + 3600, gpus={"g1": [0]})])


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("demo"))
    site.lake = site.folder / ".demo"
    site.ingest(EXAMPLES / "slurm", EXAMPLES / "workqueue", options=("--tz", "UTC", "--cluster", "lab"))
    return site


def test_the_manuals_python_runs_and_three_readers_agree(demo, monkeypatch):
    monkeypatch.chdir(demo.folder)
    names = {}
    for code in re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL):
        exec(code, names)
    assert sorted(names["hours"]["account"]) == sorted(names["table"]["account"]) == ["bio", "physics"]
    assert names["bill"].to_dict() == pytest.approx(dict(names["hours"].values)) and len(names["jobs"]) == ATTEMPTS
    expected = sorted(demo.values("SELECT event_id, epoch(occurred_at) FROM job_events"))
    for frame in (names["with_duckdb"].df(), names["with_pandas"], names["with_polars"]):
        assert sorted(zip(frame["event_id"], (at.timestamp() for at in frame["occurred_at"]), strict=True)) == expected
        assert len(set(frame["run_key"])) == ATTEMPTS


def test_the_manuals_commands_run(demo):
    commands = re.findall(r"^jobtide (.*)", MANUAL, re.MULTILINE)
    assert commands and all(jobtide(*shlex.split(each), "--lake", demo.lake).out.count("\n") > 1 for each in commands)


def test_the_worked_queries_give_the_results_shown(demo):
    page = (ROOT / "docs" / "queries.md").read_text()
    worked = re.findall(r"```sql\n(.*?)```\n```text\n(.*?)```", page, re.DOTALL)
    assert len(worked) == page.count("\n## ")
    for query, result in worked:
        assert jobtide("sql", query, "--lake", demo.lake).out == result


def test_every_column_has_a_meaning_and_the_reference_is_current():
    rows = json.loads(jobtide("sql", "--output", "json").out)
    assert {row["table"] for row in rows} > {"jobs", "gpu_allocations", *(f"{family}_events" for family in FAMILIES)}
    assert not [row for row in rows if not row["meaning"]]
    assert column_reference.PAGE.read_text() == column_reference.reference()


def test_a_misspelt_column_gets_a_suggestion(demo):
    result = jobtide("sql", "SELECT user_nam FROM jobs", "--lake", demo.lake)
    assert (result.status, result.out) == (2, "") and '"user_name"' in result.err and "Traceback" not in result.err


def test_open_readers_see_what_lands_later_and_never_block_the_writer(site):
    Lake(site.lake).create()
    file = site.folder / "lake.duckdb"
    assert jobtide("views", file, "--lake", site.lake).status == 0
    readers = [package.connect(site.lake), duckdb.connect(file, read_only=True)]
    for count in range(2):
        for reader in readers:
            assert reader.sql(f"SELECT count(*) FROM jobs_at(to_timestamp({T0}))").fetchall() == [(count,)]
        site.ingest(job(count + 1))
    comment = "SELECT comment FROM duckdb_columns() WHERE table_name = 'jobs' AND column_name = 'run_seconds'"
    assert "suspended time" in readers[1].sql(comment).fetchall()[0][0]


def test_a_moved_read_only_lake_opens_and_is_not_written(site):
    site.ingest(job(1))
    file, moved = site.folder / "lake.duckdb", site.folder / "it's moved"
    jobtide("views", file, "--lake", site.lake)
    site.lake = site.lake.rename(moved)
    for private in ("raw", "state"):  # which only the owner can read
        shutil.rmtree(moved / private)
    subprocess.run(["chmod", "-R", "a-w", moved], check=True)
    before = {path: path.stat().st_mtime_ns for path in (moved, *moved.rglob("*"))}
    shell = duckdb.connect(file, read_only=True).execute("SET VARIABLE lake = ?", [str(moved)])
    for reader in (package.connect(moved), shell):
        assert reader.sql("SELECT gpu_hours FROM gpu_allocations").fetchall() == [(1,)]
    assert site.values("SELECT gpu_hours FROM gpu_spans") == [(1,)]
    assert {path: path.stat().st_mtime_ns for path in (moved, *moved.rglob("*"))} == before
    subprocess.run(["chmod", "-R", "u+w", moved], check=True)


def test_a_missing_lake_and_an_existing_file_are_refused(site):
    with pytest.raises(FileNotFoundError, match="no lake"):
        package.connect(site.lake)
    assert jobtide("views", site.folder / "new.duckdb", "--lake", site.lake).status == 1
    own = site.write("own.duckdb", "my tables")
    assert jobtide("views", own, "--lake", site.lake).status == 2 and own.read_text() == "my tables"


def test_help_imports_nothing_heavy():
    code = "import sys; from jobtide.cli.app import execute; execute(['--help']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "jobtide.cli.serve" in loaded and not {"faust", "duckdb", "pyarrow", "aiohttp", "jinja2"} & set(loaded)
