"""`jobtide reconcile`, with a command that prints accounting's records whatever span it is asked for."""

import json

import pytest

from jobtide.changes import job_store
from tests.support.kit import jobtide, wait_for
from tests.support.simulation import T0, Attempt, iso, polls, sacct

SOURCE = '[[source]]\nname = "acct"\ncommand = ["sh", "-c", "cat records", "{since}"]\ntz = "UTC"\nevery = "1h"\n'
OTHERS = [Attempt(n, T0, T0 + 1, T0 + 500 + n) for n in range(10, 20)]


def reconcile(site, status=0):
    period = ("--since", iso(T0), "--until", iso(T0 + 3600))
    result = jobtide("reconcile", "--config", site.config, *period, "--output", "json")
    assert result.status == status, result.err
    return [(row["display_id"], row["column"], row["before"], row["after"]) for row in json.loads(result.out or "[]")]


@pytest.mark.parametrize("forgotten", [False, True])
def test_what_differs_lands_and_nothing_else(site, monkeypatch, forgotten):
    monkeypatch.setattr(job_store, "CACHE", 1 if forgotten else 1000)
    moved, lost = (
        Attempt(1, T0, T0 + 5, T0 + 50, name="模型", gpus={"g": [3], "h": [3]}),
        Attempt(2, T0, T0 + 5, T0 + 400, "FAILED"),
    )
    site.configure(SOURCE).ingest(polls([moved, lost], 30, 90), polls([], 420, 450), sacct([moved, *OTHERS]))
    moved.account, moved.name, before = "bio", "??", set(site.ids())
    site.write(
        "records", sacct([moved, lost, *OTHERS, Attempt(3, T0, T0 + 1, T0 + 2), Attempt(4, T0, T0 + 1, T0 + 9999)])
    )
    assert {
        ("1", "account", "physics", "bio"),
        ("2", "state", "UNKNOWN", "FAILED"),
        ("3", "state", None, "COMPLETED"),
    } < set(reconcile(site))
    assert site.values("SELECT job_id, account, state, inferred, name FROM jobs WHERE job_id::INT < 10 ORDER BY 1") == [
        ("1", "bio", "COMPLETED", False, "模型"),
        ("2", "physics", "FAILED", False, "fold"),
        ("3", "physics", "COMPLETED", False, "fold"),
    ]
    assert site.values("SELECT account, gpu_index, gpu_hours * 3600 FROM gpu_allocations") == [("bio", 3, 45)] * 2
    assert {event["job_id"] for event in site.events() if event["event_id"] not in before} == {"1", "2", "3"}
    assert {event["type"] for event in site.events("--type", "gres") if event["event_id"] not in before} == {
        "gres.updated"
    }
    [update] = [each for each in site.events("--job", "1", "--type", "job.updated") if each["event_id"] not in before]
    assert "account" in update["changed"]
    after = site.ids()
    assert not reconcile(site) and site.ids() == after
    moved.account = "physics"
    site.write("records", sacct([moved]))
    assert reconcile(site) == [("1", "account", "bio", "physics")]
    assert jobtide("replay", again := site.folder / "again", "--lake", site.lake).status == 0
    assert jobtide("sql", "SELECT DISTINCT account FROM gpu_allocations", "--lake", again).out.split() == [
        "account",
        "physics",
    ]


def test_it_adds_the_names_that_an_export_left_out(site):
    site.configure(SOURCE).ingest(sacct([Attempt(1, T0, T0 + 5, T0 + 50, name="")]))
    site.write("records", sacct([Attempt(1, T0, T0 + 5, T0 + 50, name="fold")]))
    assert reconcile(site) == [("1", "name", None, "fold")] and site.values("SELECT name FROM jobs") == [("fold",)]


def test_the_last_of_very_many_steps_corrects_its_job(site):
    text = sacct([Attempt(1, T0, T0 + 5, T0 + 50)])
    site.configure(SOURCE).ingest(text)
    step = text.splitlines(keepends=True)[-1]
    site.write("records", text + step * 15_000 + step.replace("1001K", "9G"))
    corrected = [("1", column, str(1001 << 10), str(9 << 30)) for column in ("max_rss_bytes", "peak_memory_bytes")]
    assert reconcile(site) == corrected and not reconcile(site)


@pytest.mark.parametrize("on_kafka", [False, True])
def test_beside_a_running_pipeline(site, request, on_kafka):
    site.write("records", sacct([job := Attempt(1, T0, T0 + 5, T0 + 50)]))
    process = site.configure(f'flush = "1s"\n{SOURCE}', request.getfixturevalue("kafka") if on_kafka else "").start()
    wait_for(lambda: site.values("FROM jobs"), 120)
    job.account = "bio"
    site.write("records", sacct([job]))
    assert reconcile(site) == [("1", "account", "physics", "bio")]
    wait_for(lambda: site.values("SELECT account FROM jobs") == [("bio",)])
    site.stop(process)


def test_mistakes_and_failures_are_named(site):
    result = jobtide("reconcile", "--config", site.configure("").config, "--since", "1d")
    assert result.status == 2 and "has no accounting source" in result.err
    assert jobtide("reconcile", "--config", site.configure(SOURCE).config, "--since", "1d", "--until", "2d").status == 2
    result = jobtide("reconcile", "--config", site.config, "--since", "1d")
    assert result.status == 1 and "No such file" in result.err
