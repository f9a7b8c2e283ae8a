"""Reports and stories are the same from the command, the function, the page and HTTP."""

import csv
import io
import json
import os
import subprocess
import sys
from datetime import date
from decimal import Decimal
from pathlib import Path
from urllib.parse import urlencode

import nbclient
import nbformat
import pytest

import jobtide as library
from jobtide.analysis.report import REPORTS
from jobtide.queries.cells import as_json
from jobtide.web import allowed, json_api
from jobtide.web.viewer import Viewer
from jobtide_connectors.errors import UsageError
from tests.support.browsing import TOKEN, serving
from tests.support.kit import EXAMPLES, Site, jobtide
from tests.support.pages import Screens, get
from tests.support.simulation import T0, Attempt, sacct

CONFIG = 'currency = "EUR"\n[[rate]]\ncpu_hour = 9\ngpu_hour = 90\n[[budget]]\naccount = "physics"\namount = 10\n'


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("api")).configure(CONFIG)
    site.ingest(*(EXAMPLES / name for name in ("slurm", "workqueue", "simulated-gpus", "simulated-logs")))
    with serving(site.lake, "--config", site.config) as address:
        yield site, address


def asked(address, path, **query):
    status, text = get(f"{address}api/{path}?{urlencode(query)}")
    return status, json.loads(text)


def rounded(rows):
    """Sums of floats depend on their order."""
    return [{name: round(v, 6) if isinstance(v, float) else v for name, v in row.items()} for row in rows]


@pytest.mark.parametrize("name", REPORTS)
def test_a_report_is_the_same_through_every_interface(served, name):
    site, address = served
    result, printed = (
        library.report(name, config=site.config),
        jobtide("report", name, "--config", site.config, "-o", "json"),
    )
    _, reply = asked(address, f"reports/{name}")
    assert rounded(as_json(result.rows)) == rounded(json.loads(printed.out)) == rounded(reply["rows"])
    assert result.notes == [line.removeprefix("jobtide: ") for line in printed.err.splitlines()] == reply["notes"]
    downloaded = list(csv.reader(io.StringIO(get(f"{address}report?name={name}&last=all&csv={name}")[1])))
    written = list(csv.reader(io.StringIO(jobtide("report", name, "--config", site.config, "-o", "csv").out)))
    assert [[cell[:9] for cell in row] for row in downloaded] == [[cell[:9] for cell in row] for row in written]
    assert len(result.df()) == len(result.pl()) == len(result.arrow()) == len(result.fetchall()) == len(downloaded) - 1


def test_the_function_takes_pythons_own_values_and_keeps_money_exact(site):
    jobs = [Attempt(1, T0, T0, T0 + 100, name="<b>$x$"), Attempt(2, T0, T0, T0 + 900, user="bo", account="bio")]
    site.configure(CONFIG).ingest(sacct(jobs))
    result = library.report("charges", config=site.config, by=["account"], since=date(2025, 3, 1), user="ana,bo")
    assert {row["account"]: row["charge"] for row in result.rows} == {
        "physics": Decimal("1.00"),
        "bio": Decimal("9.00"),
    }
    assert result.df()["charge"].sum() == 10.0 and "amounts are in EUR" in result._repr_html_()
    story = library.job(1, lake=site.lake)
    assert story.rows[0]["step"] == "submitted" and "&lt;b&gt;" in story._repr_html_()
    assert [row["job_id"] for row in library.at("2025-03-01 10:05", tz="Europe/Oslo", lake=site.lake).rows] == ["2"]
    with pytest.raises(UsageError, match="cannot group by"):
        library.report("charges", by="colour", lake=site.lake)
    with pytest.raises(FileNotFoundError):
        library.report("charges", lake=site.folder / "misspelt")


@pytest.mark.parametrize("path", ["jobs", "reports/charges", "jobs/7"])
def test_pages_add_up_to_the_whole(served, path):
    _, address = served
    link, rows, more = f"?limit=3{'&by=job' * ('report' in path)}", [], 0
    whole = json.loads(get(f"{address}api/{path}{link.replace('3', '9999')}")[1])
    while link:
        reply = json.loads(get(f"{address}api/{path}{link}")[1])
        link, rows, more = reply["next"], rows + reply["rows"], more + 1
    assert rounded(rows) == rounded(whole["rows"]) and more > 1 and whole["next"] is None


def test_a_story_is_the_commands(served):
    site, address = served
    assert asked(address, "jobs/7")[1]["rows"] == site._rows("job", 7) == as_json(library.job(7, lake=site.lake).rows)


@pytest.mark.parametrize(
    ("path", "query", "status", "words"),
    [
        ("reports/charges", {"acount": "bio"}, 400, "no parameter 'acount'"),
        ("reports/charges", {"user": ""}, 400, "user: a value is empty"),
        ("reports/charges", {"since": "soon"}, 400, "since: cannot read"),
        ("reports/charges", {"by": "colour"}, 400, "cannot group by 'colour'"),
        ("reports/charges", {"period": "2025", "since": "2025"}, 400, "either period, or since"),
        ("reports/bills", {}, 404, "no report 'bills'"),
        ("jobs", {"limit": 10_001}, 400, "from 1 to 10000"),
        ("jobs/99999", {}, 404, "no job '99999'"),
    ],
)
def test_a_mistake_is_named(served, path, query, status, words):
    found, reply = asked(served[1], path, **query)
    assert found == status and words in reply["error"]


def test_a_costly_request_is_stopped(served, monkeypatch):
    monkeypatch.setattr(json_api, "PATIENCE", 1)
    monkeypatch.setattr(
        json_api, "find_as_typed", lambda fetch, *_: fetch("SELECT max(hash(range)) FROM range(1e14::BIGINT)")
    )
    status, body = json_api.respond(Screens(served[0]).visit("").snapshot, "job", "7", {}, Viewer())
    assert status == 400 and "takes more than 1 s" in body["error"]


def test_a_table_or_a_report_that_is_not_listed_is_closed_to_users(served, monkeypatch):
    visit = Screens(served[0], "ana").visit("")
    for query in ("FROM job_events", "SELECT 'é' FROM \"Stored_Jobs\"", "FROM jobs JOIN gres_events USING (run_key)"):
        with pytest.raises(allowed.Closed):
            visit.fetch(query)
    assert visit.fetch("FROM jobs WHERE name = 'job_events'") == []
    assert Screens(served[0], "ana").data("workers") and Screens(served[0], "ana").data("profiles")
    monkeypatch.delitem(allowed.REPORTS, "waits")
    assert json_api.respond(visit.snapshot, "report", "waits", {}, visit.viewer)[0] == 404


def test_generated_requests_get_what_the_document_promises(served, tmp_path):
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{served[1]}api/openapi.json",
        "--url",
        served[1],
    ]
    command += ["--header", f"Authorization: Bearer {TOKEN}", "--seed", "1", "--max-examples", "25"]
    # Texts such as times and zones have a syntax that the document gives only in words.
    command += ["--exclude-checks", "positive_data_acceptance", "--phases", "examples,coverage,fuzzing"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-6000:]


def test_the_notebook_runs_and_draws(served, monkeypatch):
    monkeypatch.setenv("LAKE", str(served[0].lake))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    notebook = nbclient.execute(nbformat.read(EXAMPLES / "reports.ipynb", 4))
    outputs = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [sum(kind in each for each in outputs) for kind in ("image/png", "text/html")] == [2, 3]


def test_a_comparison_over_http_has_only_what_the_viewer_may_see(site):
    day = 86400
    jobs = [Attempt(1, T0, T0, T0 + 900), Attempt(2, T0, T0, T0 + 1800, user="bo")]
    site.configure(CONFIG).ingest(sacct([*jobs, Attempt(3, T0 + day, T0 + day, T0 + day + 1800)]))
    query = {"period": "2025-03-02", "by": "account", "compare": "true"}
    snapshot = Screens(site).visit("").snapshot
    for viewer, before in ((Viewer(), 3), (Viewer("ana", sees_all=False), 1)):
        _, reply = json_api.respond(snapshot, "report", "cpu-hours", query, viewer)
        assert [(row["cpu_hours"], row["previous_cpu_hours"]) for row in reply["rows"]] == [(2, before)]
