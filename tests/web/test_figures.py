"""Each screen shows what the command or the view for the same question gives."""

import csv
import io
import random
import re
import time
from dataclasses import replace
from zoneinfo import ZoneInfo

import pytest
from pytest import approx

from jobtide.analysis.report import REPORTS
from jobtide.lake.layout import Lake
from jobtide.web.formatting import with_times_in
from jobtide.web.rendering import render
from jobtide.web.reports import WITH_OWN_SCREEN
from jobtide.web.screens import SCREENS
from tests.support import billing, gpus
from tests.support.kit import EXAMPLES, ROOT, Site, jobtide
from tests.support.node_logs import line, xid
from tests.support.node_simulation import node_poll
from tests.support.pages import Screens, add_events, alert, links, text_of
from tests.support.simulation import T0, Attempt, history, poll, polls, sacct, utc

DAY = 86400
STARTS = {"old": T0 - 800 * DAY, "east": T0, "west": T0 + 300}
BILLING = """
[[rate]]
gpu_hour = 1.37
cpu_hour = 0.013
[[budget]]
account = "science"
gpu_hours = 5
[[account]]
name = "physics"
parent = "science"
"""


@pytest.fixture(scope="module")
def years(tmp_path_factory):
    """Three clusters that use the same ids. The oldest stops while jobs still run, and has no node polls."""
    site, chance = Site(tmp_path_factory.mktemp("years")).configure(BILLING), random.Random(3)
    for cluster, start in STARTS.items():
        jobs = history(chance, 25, start=start)
        jobs = [replace(job, account=("physics", "bio")[job.job_id % 2], user=f"u{job.job_id % 3}") for job in jobs]
        moments = range(start, start + (400 if cluster == "old" else 1500), 50)
        inputs = ["".join(poll(jobs, at) for at in moments)]
        if cluster != "old":
            names = {node for job in jobs for node in job.gpus}
            inputs += [
                "".join(node_poll(dict.fromkeys(names, ("DOWN", "fan") if at % 200 else None), at) for at in moments)
            ]
            used = [each for n in names for i in range(4) for each in gpus.readings(n, i, 0, 1800, 20 * i)]
            inputs += [sacct([job for job in jobs if job.end and job.end < start + 1400]), gpus.pages(used)]
            inputs += [line(start - T0 + at, xid(79), node) for node in sorted(names) for at in (310, 900)]
        site.ingest(*inputs, options=("--tz", "UTC", "--cluster", cluster))
    return site, Screens(site)


def choices(seed):
    chance = random.Random(seed)
    since, until = sorted(
        chance.choice([*STARTS.values(), T0 + 900 * DAY]) + chance.randrange(-200, 1700) for _ in "ab"
    )
    filters = {"cluster": [*STARTS], "user": ["u1", "U2"], "account": ["science", "bio"], "tz": ["Asia/Kolkata"]}
    chosen = {name: chance.choice(values) for name, values in filters.items() if chance.random() < 0.3}
    return chance, {"since": utc(since), "until": utc(until + 1)} | chosen


def query(filters):
    return "&".join(f"{name}={value}" for name, value in filters.items())


def command(site, name, filters):
    return billing.run(site, "report", name, *(word for key, value in filters.items() for word in (f"--{key}", value)))


def numbers(rows):
    def value(text):
        return round(float(text), 8) if text.replace(".", "").replace("e-", "").isdecimal() else text

    return [{name: value(text) for name, text in row.items()} for row in rows]


@pytest.mark.parametrize("seed", range(8))
def test_the_overview_and_the_queue_agree_with_jobs_at_and_the_report(years, seed):
    (site, screens), (_, filters) = years, choices(seed)
    current = [cluster for cluster, start in STARTS.items() if filters["until"] < utc(start + DAY)]
    jobs = [
        job
        for job in site.sql(f"FROM jobs_at('{filters['until']}')")
        if job["cluster"] in current
        and filters.get("cluster", job["cluster"]) == job["cluster"]
        and filters.get("user", job["user_name"]).lower() == job["user_name"]
        and filters.get("account", job["account"]).replace("science", "physics") == job["account"]
    ]
    shown, waiting = screens.data(f"?{query(filters)}"), [job for job in jobs if job["state"] == "PENDING"]
    held = sum(len(job["gpus_held"] or ()) for job in jobs)
    assert shown["now"] == {"running": len(jobs) - len(waiting), "waiting": len(waiting), "gpus_held": held}
    queue = screens.csv(f"queue?{query(filters)}&csv=waiting")
    assert sorted(row["run_key"] for row in queue) == sorted(job["run_key"] for job in waiting)
    report = command(site, "gpu-hours", filters | {"by": "account"})[0]
    expected = {row["account"]: float(row["gpu_hours"]) for row in report if float(row["gpu_hours"])}
    assert {row["account"]: row["gpu_hours"] for row in shown["hours"].rows} == approx(expected)


@pytest.mark.parametrize("name", [name for name in REPORTS if name not in ("churn", "profiles", "limits", "shares")])
def test_a_report_has_the_rows_and_the_warnings_of_the_command(years, name):
    site, screens = years
    chance, filters = choices(name)
    filters |= {"by": chance.choice([by for by in REPORTS[name].groupings if by != "day"])}
    filters |= {"since": utc(T0 - chance.choice([0, 900]) * DAY), "until": utc(T0 + chance.randrange(500, 1500))}
    filters.pop("user", None) if name == "budgets" else None
    filters.pop("cluster", None) if filters.get("cluster") == "old" else None
    rows, warnings = command(site, name, filters)
    path = next((f"{screen}?" for screen, report in WITH_OWN_SCREEN.items() if report == name), f"report?name={name}&")
    assert numbers(screens.csv(f"{path}{query(filters)}&csv={name}")) == numbers(rows) != []
    html, zone = screens.html(path + query(filters)), ZoneInfo(filters.get("tz", "UTC"))
    text = text_of(re.sub("</?code>", "`", html))
    assert all(with_times_in(each.removeprefix("jobtide: "), zone) in text for each in warnings.splitlines())


def test_every_link_of_every_screen_leads_somewhere_and_each_list_downloads(years):
    _, screens = years
    seen = set()
    for path in (path for path, screen in SCREENS.items() if not screen.section):
        for link in links(html := screens.html(f"{path}?tz=Europe/Oslo")):
            kind = (link.partition("?")[0], *(part.partition("=")[0] for part in link.split("&")[1:]))
            if "csv=" not in link and kind not in seen:
                seen.add(kind)
                assert "no filter" not in screens.text(link) and "tz=Europe/Oslo" in link
        assert len(downloads := links(html, "download")) >= max(html.count("<table") + html.count('class="items"'), 1)
        assert all(isinstance(screens.csv(link), list) for link in downloads)


def test_a_total_of_gpus_is_shown_only_if_it_covers_those_in_use(years):
    _, screens = years
    assert screens.data("?cluster=east")["gpus"] and "old counts as not watched in this period" in screens.text("")
    assert "total unknown" in screens.text(f"?until={utc(STARTS['old'] + 300)}")


def test_time_that_the_lake_does_not_cover_is_not_watched_cluster_by_cluster(years):
    _, screens = years
    nodes = screens.data(f"gpus?node=gpu10*-0&since={utc(T0)}&until={utc(T0 + 200)}")["nodes"]
    whole = {node["cluster"]: sum((b - a).total_seconds() for a, b in node["gaps"]) == 200 for node in nodes}
    assert whole == {"old": True, "east": False, "west": True}
    assert not screens.data(f"?since={utc(T0 + 400)}&until={utc(T0 + 600)}")["frame"]["gaps"]


def test_times_are_read_and_shown_in_the_chosen_zone(site):
    site.ingest(sacct([Attempt(1, T0, T0, T0 + 60)]))
    screens = Screens(site)
    assert "2025-03-01 14:30:00" in screens.text("jobs?tz=Asia/Kolkata&until=2025-03-01T14:31")
    assert "No jobs match" in screens.text("jobs?tz=Asia/Kolkata&until=2025-03-01T14:29")
    window = screens.visit("gpus?tz=Europe/Berlin&since=2025-03-30T00:00&until=2025-03-30T06:00").window
    assert window.ticks() == [(20 * n, label) for n, label in enumerate(["30 Mar", "01:00", "03:00", "04:00", "05:00"])]


@pytest.mark.parametrize("sort", ["", "sort=name&", "sort=-exit&", "sort=ended&"])
def test_paging_shows_each_job_once_while_jobs_arrive(site, sort):
    tasks = [Attempt(n, T0, T0 + 1, T0 + 2 + n % 7, "FAILED", name=f"n{n % 3}") for n in range(100, 220)]
    site.ingest(sacct(tasks))
    screens, link, pages = Screens(site), [f"jobs?{sort}"], []
    while link:
        pages.append([row["job_id"] for row in screens.data(link[0])["jobs"].rows])
        last, link = link[0], links(screens.html(link[0]), 'rel="next"')
        site.ingest(sacct([Attempt(300 + len(pages), T0 + 9, T0 + 9, T0 + 10, "FAILED", name="a")]))
    assert sorted(each for page in pages for each in page if each < "300") == [str(task.job_id) for task in tasks]
    [back] = links(screens.html(last), 'rel="prev"')
    assert screens.data(back)["jobs"].rows[-1]["job_id"] == pages[-2][-1]


def test_paging_by_run_time_skips_no_job_while_they_run_on(site):
    running = [Attempt(n, T0, T0 + n) for n in range(1, 71)]
    site.ingest(polls(running, 100))
    first = (screens := Screens(site)).data("jobs?sort=-ran")["jobs"]
    site.ingest(polls([*running, Attempt(99, T0 + 130)], 130))
    rows = first.rows + screens.data(first.next)["jobs"].rows
    assert [int(row["job_id"]) for row in rows] == [*range(1, 71), 99]


def test_a_cluster_chooses_budgets_and_does_not_narrow_their_use(years):
    site, screens = years
    [whole], [chosen] = (command(site, "budgets", filters)[0] for filters in ({}, {"cluster": "east"}))
    assert chosen == whole
    [link] = [link for link in links(screens.html("budgets?cluster=east")) if "by=user" in link]
    assert sum(row["gpu_hours"] or 0 for row in screens.data(link)["table"].rows) == approx(float(whole["used"]))


def test_jobs_are_filtered_sorted_and_downloaded_as_text(site):
    site.ingest(
        sacct(
            [
                Attempt(1, T0, T0, T0 + 30, "FAILED", name="=SUM(1)", gpus={"gpu02": [0]}),
                Attempt(2, T0, T0, T0 + 90, user="bo", account="", partition="big", gpus={"gpu04": [0]}),
                Attempt(3, T0, T0, T0 + 60, account="bio"),
            ]
        )
    )
    screens = Screens(site)
    cases = {"user=Ana": "31", "account=bio": "3", "partition=big": "2", "name=sum": "1", "node=gpu[01-03]": "1"}
    for filters, ids in (cases | {"sort=ended": "132", "sort=-ran": "231", "user=ana,bo&sort=job": "123"}).items():
        assert "".join(row["job_id"] for row in screens.csv(f"jobs?{filters}&csv=jobs")) == ids, filters
    [row] = screens.csv("jobs?outcome=failed&csv=jobs")
    assert (row["name"], row["exit_code"], row["ended_at"]) == ("'=SUM(1)", "3", utc(T0 + 30))
    assert [row["account"] for row in screens.data("")["hours"].rows] == [None, "physics"]
    assert [node["node"] for node in screens.data("gpus?node=gpu[01-03]")["nodes"]] == ["gpu02"]


def test_a_reused_id_gives_the_job_that_was_clicked_or_a_choice(site):
    requeued = [Attempt(7, T0, T0, T0 + 9, "REQUEUED"), Attempt(7, T0 + 9, T0 + 20, T0 + 60, restarts=1)]
    site.ingest(sacct([*requeued, Attempt(7, T0 + 90 * DAY, T0 + 90 * DAY, T0 + 91 * DAY, user="bo")]))
    site.ingest(sacct([Attempt(7, T0, T0, T0 + 5, user="cy")]), options=("--tz", "UTC", "--cluster", "other"))
    screens = Screens(site)
    assert (
        "3 different jobs" in screens.text("job?id=7")
        and "3 different jobs" in jobtide("job", 7, "--lake", site.lake).err
    )
    for source in ("job?id=7", "jobs"):
        pages = [screens.data(link) for link in links(screens.html(source)) if "run=" in link]
        assert {(page["job"]["user_name"], page["attempts"].total) for page in pages} == {
            ("ana", 2),
            ("bo", 1),
            ("cy", 1),
        }


def test_ids_are_found_as_users_type_them_and_times_count_so_far(site):
    waiting = (
        "7_[1-9]|7|scan|ana|physics|gpu|PENDING|0:0|2025-03-01T09:00:00|Unknown|Unknown|01:00:00|None assigned||\n"
    )
    never = Attempt(9, T0, None, T0 + 120, "CANCELLED")
    site.ingest(sacct([never]) + waiting, polls([Attempt(8, T0, T0 + 60), Attempt(10, T0 + 600)], 600))
    site.ingest(ROOT / "tests/fixtures/qstat/torque.txt", options=("--tz", "UTC", "--cluster", "pbs"))
    screens = Screens(site)
    for text, found in {"7_5": ["7_[1-9]"], "7_50": [], "8.srv.example.org&cluster=pbs": ["8"]}.items():
        assert [row["display_id"] for row in screens.data(f"jobs?q={text}")["jobs"].rows] == found
    assert "Waited 10 min so far Ran 0 s not started" in screens.text("job?id=7_5&cluster=default")
    assert "Waited 1 min Ran 9 min so far" in screens.text("job?id=8&cluster=default")
    assert "Waited 2 min Ran 0 s not started" in screens.text("job?id=9")


def test_nodes_that_fail_after_the_last_job_event_count_and_down_comes_first(site):
    killed = Attempt(1, T0, T0, T0 + 100, "NODE_FAIL", gpus={"z1": [0]})
    later = {f"d{n}": ("IDLE+DRAIN", "update") for n in range(6)} | {f"z{n}": ("DOWN", "fan") for n in range(4)}
    polled = [dict.fromkeys(later), dict.fromkeys(later) | {"z1": ("DOWN", "PSU")}, dict.fromkeys(later), later]
    site.ingest(sacct([killed]), *map(node_poll, polled, (T0, T0 + 130, T0 + 600, T0 + 2 * DAY)))
    shown = (screens := Screens(site)).data("")
    assert shown["nodes_out"] == 10 and [row["state"] for row in shown["unavailable"].rows[:5]] == ["DOWN"] * 4 + [
        "DRAIN"
    ]
    assert "All 10, and past outages" in screens.text("") and screens.data(f"?until={utc(T0 + 200)}")["nodes_out"] == 1
    assert screens.data("nodes")["counts"] == {"DOWN": 4, "DRAIN": 6, "OFF": 0, "UP": 0}
    node = screens.data("node?name=z1")
    assert [(row["reason"], row["jobs_lost"]) for row in node["history"].rows] == [
        ("fan", 0),
        (None, None),
        ("PSU", 1),
        (None, None),
    ]
    assert [(row["display_id"], row["node_reason"]) for row in node["lost"].rows] == [("1", "PSU")]


def test_sources_are_as_in_status_and_only_recent_data_is_green(site):
    site.write("now.txt", polls([Attempt(1, T0, T0, gpus={"g1": [0]})], 0))
    sources = ("now", "never", "stopped")
    site.configure("".join(f'[[source]]\nname = "{name}"\ntail = "{name}.txt"\n' for name in sources)).run_until_idle()
    beat = {"type": "source.heartbeat", "cluster": "default", "observed_at": int(time.time() * 1000), "reason": "alive"}
    add_events(
        site,
        "source",
        [beat | {"source": "never"}, beat | {"source": "stopped", "since": T0 * 1000, "reason": "silent"}],
    )
    status = list(csv.DictReader(io.StringIO(jobtide("status", "--config", site.config, "-o", "csv").out)))
    shown = (screens := Screens(site)).csv("?csv=sources")
    states = [{row["source"]: (row["state"], row["last_data_at"]) for row in rows} for rows in (status, shown)]
    assert (
        states[0] == states[1] and states[0]["never"] == ("no data", "") and states[0]["stopped"] == ("stale", utc(T0))
    )
    assert screens.html("").partition('id="sources"')[2].count("tag completed") == 1


def test_workers_keep_their_level_in_a_quiet_stretch_and_have_the_causes_of_the_report(site):
    site.configure("").ingest(EXAMPLES / "workqueue")
    screens, report = Screens(site), billing.run(site, "report", "churn", "--by", "run")[0]
    shown = {row["run_key"]: row for row in screens.csv("workers?csv=runs")}
    for row in report:
        assert all(shown[row["run_key"]][name] == row[name] for name in row.keys() - {"started_at", "runs"})
    assert len(report) == len(shown) == 4 and "5 lost" in screens.text("workers")
    [(run, at, workers)] = site.values(
        "SELECT run_key, epoch(occurred_at) AS moment, workers FROM manager_events"
        " QUALIFY workers > 1 AND lead(moment) OVER (PARTITION BY run_key ORDER BY moment) > moment + 2 LIMIT 1"
    )
    assert set(screens.data(f"workers?since={utc(at + 1)}&until={utc(at + 2)}")["charts"][run]["levels"]) == {workers}


def test_bars_are_shaded_by_use_and_a_job_plots_each_gpu(site):
    job = Attempt(1, T0, T0, T0 + 1200, gpus={"g1": [0, 1, 2]})
    used = gpus.readings("g1", 0, 0, 1200, 0) + gpus.readings("g1", 1, 0, 1200, 80)
    site.ingest(gpus.job_polls([job]), gpus.pages(used))
    [node] = (screens := Screens(site)).data("gpus?shade=use")["nodes"]
    assert [[bar["outcome"] for bar in lane.bars] for lane in node["lanes"]] == [["idle"], ["high"], ["unknown"]]
    lines = screens.data("job?id=1")["chart"]["lines"]
    assert {name: {percent for _, percent in points} - {None} for name, points in lines.items()} == {
        "g1:0": {0},
        "g1:1": {80},
    }


def test_alerts_and_silences(site):
    site.configure("").ingest(sacct([Attempt(1, T0, T0, T0 + 60)]))
    [silence] = billing.run(site, "alerts", "silence", "--for", "1h", "--reason", "new fans")[0]
    fired = [
        alert("fired", "a", "held", silence_id=silence["id"]),
        alert("fired", "b", "over"),
        alert("fired", "c", "on"),
    ]
    add_events(site, "alert", [*fired, alert("resolved", "b", "resolved: over"), alert("notice", "d", "mail")])
    screens = Screens(site)
    assert screens.csv("alerts?csv=silences") == [silence] and screens.data("")["alerts"].total == 2
    history = {row["summary"]: row["status"] for row in screens.csv("alerts?csv=history")}
    assert history == {"held": "silenced", "over": "resolved", "on": "open", "mail": "notice"}


def test_a_snapshot_outlasts_a_merge_and_follows_an_erasure(site):
    site.ingest(sacct([Attempt(1, T0, T0, T0 + 60)]))
    visit = (screens := Screens(site)).visit("job?id=1")
    [file] = Lake(site.lake).files("job")
    file.rename(merged := file.with_name("merged.parquet"))
    assert "ran 1 min" in render(visit)[1]
    merged.rename(file)
    assert jobtide("forget", "ana", "--yes", "--lake", site.lake).status == 0
    assert "ana" not in screens.text("jobs").split()
