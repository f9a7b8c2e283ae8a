"""`jobtide serve`, in a real browser and over plain HTTP."""

import base64
import gzip
import json
import re
import subprocess
import sys
import zipfile
from datetime import datetime
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from playwright.sync_api import expect
from pytest import approx

from jobtide.web.access import Access
from tests.support.browsing import LOGIN, serving, visit
from tests.support.kit import EXAMPLES, RECORDINGS, ROOT, Site, jobtide
from tests.support.node_simulation import node_poll
from tests.support.pages import add_events, alert, get
from tests.support.simulation import T0, Attempt, polls, sacct, utc

TRUTH = json.loads((RECORDINGS / "slurm" / "truth.json").read_text())
SCRIPT = '<script>alert(1)</script>"><img src=x onerror=alert(2)>'
MINUTES = f"cluster=evil&since={utc(T0)}&until={utc(T0 + 600)}"


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("page"))
    profile = ROOT / "tests" / "fixtures" / "maqao-csv" / "threads.csv"
    site.ingest(EXAMPLES / "slurm", EXAMPLES / "workqueue", profile, options=("--tz", "UTC", "--cluster", "lab"))
    jobs = [
        Attempt(901, T0, T0 + 150, T0 + 450, "FAILED", name=SCRIPT, account="<b>x", gpus={"g1": [2]}),
        Attempt(902, T0, T0 + 300, gpus={"g1": [0]}),
    ]
    nodes = [node_poll({"g1": ("DOWN", SCRIPT) if at == 450 else None}, T0 + at) for at in (0, 450, 600)]
    site.ingest(polls(jobs, 0, 150, 300, 450), "".join(nodes), options=("--tz", "UTC", "--cluster", "evil"))
    alerts = [alert("fired", "a", SCRIPT), alert("fired", "b", "over"), alert("resolved", "b", "over")]
    add_events(site, "alert", alerts)
    with serving(site.lake) as address:
        yield address


def traces(page, kind):
    return page.locator(f"[data-kind={kind}]").evaluate_all("charts => charts.flatMap(chart => chart.data)")


def shares(element, lane):
    """Where it begins and ends, as shares of the lane's width."""
    box, whole = element.bounding_box(), lane.bounding_box()
    return [(edge - whole["x"]) / whole["width"] for edge in (box["x"], box["x"] + box["width"])]


def test_the_overview_agrees_with_the_input(page, address):
    visit(page, f"{address}?cluster=evil&since={utc(T0)}&until={utc(T0 + 400)}")
    assert page.locator(".tile strong").all_inner_texts() == ["2", "0", "2", f"{350 / 3600:.3g}", "0", "0"]
    levels = {trace["name"]: trace["y"] for trace in traces(page, "queue") + traces(page, "usage")}
    seen = {name: [level[second] for second in (149, 150, 300)] for name, level in levels.items()}
    assert seen == {"Waiting": [2, 1, 0], "Running": [0, 1, 2], "In use": [0, 1, 2], "Up": [4, 4, 4]}
    assert page.locator(".share span").all_inner_texts() == ["<b>x", "physics"]


def test_open_alerts_and_sources(page, address):
    page.goto(f"{address}?cluster=lab")
    [text] = page.locator("#alerts li").all_inner_texts()
    assert SCRIPT in text
    assert re.search(r"slurm-jobs\s+loaded\s+\S+ \S+\s+[^\n]* ago\s+1\s+0", page.locator("#sources").inner_text())


def test_the_timeline_has_a_bar_for_every_gpu_held(page, address):
    visit(page, f"{address}gpus?cluster=lab")
    assert page.locator(".lane").count() == 6
    assert page.locator(".bar").count() == sum(job["gpus"] for job in TRUTH["jobs"])
    assert [page.locator(f".bar.{outcome}").count() for outcome in ("failed", "timeout", "requeued")] == [2, 1, 1]
    assert page.locator("[data-node=gpu01] .shade.gap").count() == 2  # the controller's restart, and the pause


def test_bars_and_outages_lie_at_their_times_and_names_stay_text(page, address):
    visit(page, f"{address}gpus?{MINUTES}")
    lane = page.locator('.lane[data-index="2"]')
    assert shares(lane.locator(".bar.failed"), lane) == approx([0.25, 0.75], abs=0.002)
    assert shares(page.locator(".shade.DOWN"), lane) == approx([0.75, 1], abs=0.002)
    assert page.locator(".shade.DOWN").inner_text() == SCRIPT
    lane.locator(".bar").click()
    expect(page.locator("h1")).to_have_text(f"Job 901 {SCRIPT}")
    assert SCRIPT in page.locator("#story").inner_text() and not page.locator("main img, main script").count()


@pytest.mark.parametrize(("path", "area"), [("gpus", '.lane[data-index="2"]'), ("", "[data-kind=queue] .nsewdrag")])
def test_dragging_puts_the_period_in_the_url(page, address, path, area):
    visit(page, f"{address}{path}?{MINUTES}")
    box = page.locator(area).bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.3, box["y"] + 5)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.5, box["y"] + 5, steps=3)
    page.mouse.up()
    expect(page.get_by_label("Since")).not_to_have_value(utc(T0))
    ends = [datetime.fromisoformat(page.get_by_label(name).input_value()) for name in ("Since", "Until")]
    assert [end.timestamp() - T0 for end in ends] == approx([180, 300], abs=3) and "cluster=evil" in page.url


def test_a_search_lives_in_the_url(page, address):
    page.goto(f"{address}jobs")
    expect(page.locator(".heading p")).to_contain_text(f"{len(TRUTH['jobs']) + 2} attempts")
    page.get_by_label("Search").fill("<script>")
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{address}jobs?q=%3Cscript%3E")
    expect(page.locator("td.clipped").first).to_have_text(SCRIPT)
    page.goto(f"{address}jobs?q=bo&outcome=failed")
    failed = [job for job in TRUTH["jobs"] if job["user"] == "bo" and job["final_state"] in ("FAILED", "NODE_FAIL")]
    assert sorted(page.locator("#jobs td a").all_inner_texts()) == sorted(job["display_id"] for job in failed)


def test_several_outcomes_and_a_month_can_be_picked(page, address):
    page.goto(f"{address}jobs")
    page.get_by_text("Any outcome").click()
    page.get_by_label("failed").check()
    page.get_by_label("timeout").check()
    page.get_by_role("button", name="Apply").click()
    ended_badly = [job for job in TRUTH["jobs"] if job["final_state"] in ("FAILED", "NODE_FAIL", "TIMEOUT")]
    expect(page.locator("#jobs td a")).to_have_count(len(ended_badly) + 1)
    page.get_by_text("Month").click()
    page.get_by_role("link", name="2025-03").click()
    expect(page.locator("#jobs td a")).to_have_text(["901"])


def test_churn_and_thread_times(page, address):
    visit(page, f"{address}workers")
    log = gzip.decompress((RECORDINGS / "workqueue" / "wq-transactions.log.gz").read_bytes())
    log += gzip.decompress((RECORDINGS / "workqueue" / "vine-transactions.log.gz").read_bytes())
    joined = sum(sum(trace["y"]) for trace in traces(page, "churn") if trace["name"] == "Joined")
    assert page.locator(".manager").count() == 4 and joined == len(re.findall(rb" worker-.* CONNECTION", log))
    page.goto(f"{address}profiles")
    visit(page, address + page.locator("td a").first.get_attribute("href"))
    assert [sum(parts) for parts in zip(*(bars["y"] for bars in traces(page, "threads")), strict=True)] == [10, 6, 8]
    expect(page.locator(".tile").nth(2)).to_contain_text("thread 70 of process 70 on g1")


def test_a_narrow_window_needs_no_sideways_scrolling(page, address):
    page.set_viewport_size({"width": 360, "height": 700})
    others = ("queue", "nodes", "node?name=g1", "alerts", "charges", "utilization", "efficiency", "waste", "report")
    for path in ("?cluster=lab", f"gpus?{MINUTES}", "jobs", "job?id=901", "workers", *others):
        visit(page, address + path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("gpus?since=%3Cb%3E", 400, "since: cannot read the time &#39;&lt;b&gt;"),
        ("?since=2026-01-02&until=2026-01-01", 400, "the period is empty"),
        ("?last=ever", 400, "last: expected a duration"),
        ("?last=3000y", 400, "last: "),
        ("jobs?outcome=faild", 400, "outcome: expected one of waiting"),
        ("jobs?page=-1", 400, "page: expected"),
        ("jobs?q=" + "x" * 201, 400, "at most 200"),
        ("jobs?q=%27%20OR%20%271%00$since", 200, "No jobs match"),
        ("gpus?node=[&user=%27&cluster=%27&page=9", 200, "No GPUs match"),
        ("?since=2090-01-01", 200, "No jobs are known"),
        ("?cluster=lav", 200, "no cluster &#39;lav&#39;, only evil, lab"),
        ("?usr=ana", 200, "no filter &#39;usr&#39;"),
        ("workers?account=bio", 200, "no filter &#39;account&#39;"),
        ("jobs?user=anna", 200, "did you mean &#39;ana&#39;"),
        ("gpus?node=cpu[90-93]", 200, "no node fits"),
        ("jobs?tz=Mars", 400, "tz: "),
        ("jobs?sort=colour", 400, "sort: expected"),
        ("jobs?after=x", 400, "place in the list is damaged"),
        ("jobs?csv=nodes", 400, "csv: expected one of jobs"),
        ("charges?by=colour", 400, "by: charges cannot group"),
        ("node?name=x", 404, "has no node x"),
        ("job?id=%27", 404, "has no job"),
        ("profile", 404, "has no profile"),
        ("static/..%2Fserver.py", 404, ""),
    ],
)
def test_odd_urls_get_plain_answers(address, path, status, words):
    found, text = get(address + path)
    assert found == status and words in text


def test_only_our_own_host_names_and_only_reading(address):
    assert [get(address, Host=host)[0] for host in ("localhost:9", "evil.test", "127.0.0.1.evil.test")] == [
        200,
        403,
        403,
    ]
    with pytest.raises(HTTPError, match="405"):
        urlopen(Request(address, b"", LOGIN))
    exposed = Access("0.0.0.0", ["HPC.example.org"], "secret")
    hosts = {"10.1.2.3:80": True, "[::1]:1": True, "hpc.example.org:443": True, "example.org": False, "": False}
    assert {host: exposed.knows_host(host) for host in hosts} == hosts
    assert not Access("127.0.0.1", [], None).knows_host("10.1.2.3")


def test_a_token_that_is_empty_is_refused(site):
    result = jobtide("serve", "--token-file", site.write("t", "\n"), "--lake", site.lake)
    assert result.status == 2 and "empty" in result.err


def test_without_a_token_only_the_printed_link_logs_a_browser_in(browser, site):
    site.ingest(sacct([Attempt(1, T0, T0, T0 + 60)]))
    with serving(site.lake, token=None) as link, browser.new_context() as context:
        address, _, token = link.partition("?token=")
        page = context.new_page()
        for path in ("jobs", "jobs?token=", f"jobs?token={token[:-1]}", "jobs?csv=jobs&token=%C3%A9", "version"):
            assert get(address + path)[0] == 401
        assert page.goto(f"{address}jobs?token=wrong").status == 401
        status, html = get(f"{address}jobs?token={token}")
        assert status == 200 and "fold" in html and token not in html
        assert (
            page.goto(f"{address}jobs?user=ana&token={token}").status == 200 and page.url == f"{address}jobs?user=ana"
        )
        site.ingest(sacct([Attempt(2, T0 + 5, T0 + 5, T0 + 60)]))
        expect(page.locator("#jobs td a")).to_have_text(["2", "1"])
        [cookie] = context.cookies()
        assert cookie["httpOnly"] and token not in cookie["value"]
        assert page.goto(link).status == 200 and page.url == address
        assert get(address, Cookie=f"{cookie['name']}=0{cookie['value']}")[0] == 401


def test_the_built_wheel_serves_the_page_to_those_with_the_token(site):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", site.folder], cwd=ROOT, check=True)
    zipfile.ZipFile(next(site.folder.glob("*.whl"))).extractall(installed := site.folder / "installed")
    code = f"import jobtide.cli.app as app; assert app.__file__.startswith({str(installed)!r}); app.main()"
    site.ingest(sacct([Attempt(1, T0, T0, T0 + 60, gpus={"g1": [0], "g2": [0]})]))
    env = {"PYTHONPATH": str(installed)}
    with serving(site.lake, program=[sys.executable, "-c", code], token="s3cret", env=env) as address:
        assert "s3cret" not in address
        assert get(f"{address}healthz", Host="probe.test") == (200, "ok\n")
        for wrong in ("", "Bearer s3cre", "Basic !", "Other s3cret", "Bearer é"):
            assert get(f"{address}jobs", Authorization=wrong)[0] == 401
        status, text = get(f"{address}gpus", Authorization="Basic " + base64.b64encode(b"ana:s3cret").decode())
        assert status == 200 and text.count('data-index="?"') == 2  # accounting names neither node nor device
        for path in ("", "job?id=1", "static/page.css", "static/charts.js", "static/plotly.js"):
            assert get(address + path, Authorization="Bearer s3cret")[0] == 200


def test_charts_are_drawn_after_their_library_failed_to_load_once(page, address):
    refused = []
    page.route("**/plotly.js", lambda route: (refused.append(route), route.abort()), times=1)
    visit(page, address)
    assert refused and traces(page, "queue")


def test_an_empty_lake_fills_in_as_events_land_up_to_a_large_cluster(page, site):
    nodes = [f"gpu{number}" for number in range(30)]
    turns = [(node, T0 + 60 * turn) for node in nodes for turn in range(50)]
    jobs = [
        Attempt(number, at, at, at + 60, "FAILED" if at < T0 + 1500 else "COMPLETED", gpus={node: [0, 1, 2, 3]})
        for number, (node, at) in enumerate(turns, 1)
    ]
    with serving(site.lake) as address:
        assert all("No events yet" in get(address + path)[1] for path in ("", "jobs", "workers", "profiles"))
        page.goto(f"{address}gpus")
        expect(page.locator("h1")).to_have_text("No events yet")
        page.get_by_label("User").fill("half typed")
        site.ingest(sacct(jobs), node_poll(dict.fromkeys(nodes), T0))
        expect(page.locator(".heading p")).to_contain_text("120 GPUs on 30 nodes")
        expect(page.locator("[data-kind=map] .main-svg").first).to_be_visible()
        expect(page.get_by_label("User")).to_have_value("half typed")
        assert page.locator(".name a").all_inner_texts() == nodes[:24]
        assert {share for row in traces(page, "map")[0]["z"] for share in row} == {100}
        lane = page.locator(".lane").last  # 4,800 bars are blended into two for each lane
        assert page.locator(".bar").count() == 2 * 96
        assert shares(lane.locator(".bar.failed"), lane) == approx([0, 0.5], abs=0.002)
        chart = page.locator("[data-kind=map] .nsewdrag").bounding_box()
        page.mouse.move(chart["x"] + 50, chart["y"] + chart["height"] - 4)
        page.locator(".hovertext").wait_for()
        page.mouse.down()
        page.mouse.up()
        expect(page.locator("a.bar")).to_have_count(6 * 4 * 50)
        expect(page.locator("#offline")).to_have_attribute("hidden", "")
    expect(page.locator("#offline")).to_be_visible()


def test_a_page_whose_script_never_arrives_says_that_it_is_not_updating(page, address):
    page.route("**/morph.js", lambda route: route.abort(), times=1)
    page.goto(f"{address}jobs")
    expect(page.locator("#offline")).to_be_visible()


def test_gpus_that_are_known_by_id_have_lanes(page, site):
    site.ingest(RECORDINGS / "htcondor" / "epochs.json.gz", RECORDINGS / "htcondor" / "nodes.txt.gz")
    with serving(site.lake) as address:
        visit(page, f"{address}gpus?since={utc(1_798_266_730)}&until={utc(1_798_266_830)}")
        assert page.locator('.lane[data-index="GPU-72f1e520"] .bar').count() == 4  # jobs 1, 8, and 17 twice
        assert page.locator(".lane").count() == 6
        starts = "lane => lane.getBoundingClientRect().x - 5 - parseFloat(getComputedStyle(lane, '::before').width)"
        for node in page.locator("[data-node]").all():
            name = node.locator(".name small").bounding_box()
            assert name["x"] + name["width"] <= node.locator(".lane").first.evaluate(starts)
