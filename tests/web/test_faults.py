"""Faults and reliability on the page, in a real browser."""

import pytest
from playwright.sync_api import expect
from pytest import approx

from jobtide.web import faults
from tests.support import fleet
from tests.support.browsing import serving, visit
from tests.support.kit import Site, jobtide
from tests.support.node_logs import ADDRESSES, gpu_list, line, xid
from tests.support.node_simulation import node_poll
from tests.support.pages import Screens, links
from tests.support.simulation import T0, Attempt, polls, sacct, utc

HOUR, DAY = 3600, 86400
SCRIPT = '"><img src=x onerror=alert(1)><script>alert(2)</script>'
FIRST_HOURS = f"since={utc(T0)}&until={utc(T0 + 4 * HOUR)}"
OWN_KIND = """
[[fault]]
kind = "scratch_full"
pattern = 'scratch: (?P<code>.+) is full'
cause = "system"
"""
JOBS = [
    Attempt(1, T0, T0, T0 + 3 * HOUR, "FAILED", gpus={"gpu01": [2, 3]}, limit=DAY),
    Attempt(2, T0, T0, T0 + 4 * HOUR, gpus={"gpu01": [0]}, user="bo", limit=DAY),
]


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """Two nodes are up for ten days. On gpu01, a file system fills up, and later GPU 2 takes job 1 with it."""
    site = Site(tmp_path_factory.mktemp("faults")).configure(OWN_KIND)
    nodes = "".join(node_poll({"gpu01": None, "gpu02": None}, T0 + at) for at in (0, 10 * DAY))
    log = line(HOUR, f"scratch: {SCRIPT} is full") + line(3 * HOUR - 8, xid(79, text=SCRIPT))
    log += line(10 * DAY, xid(63), "gpu02")
    site.ingest(polls(JOBS, 60), sacct(JOBS), nodes, log, gpu_list(), options=("--tz", "UTC", "--config", site.config))
    with serving(site.lake, "--config", site.config) as address:
        yield address


def position(mark, lane):
    box, whole = mark.bounding_box(), lane.bounding_box()
    return (box["x"] + box["width"] / 2 - whole["x"]) / whole["width"]


def column(page, section, number=1):
    return page.locator(f"#{section} td:nth-child({number})").all_inner_texts()


def test_the_figures_agree_with_the_input(page, address):
    page.goto(address)
    page.get_by_role("link", name="Cluster", exact=True).click()
    page.get_by_role("link", name="Reliability").click()
    lost = 2 * 3
    expect(page.locator(".tile strong")).to_have_text([f"{1000 / 20:g}", "1", "20 d", str(lost), "\N{EN DASH}", "0"])
    low, high = map(float, page.locator(".tile small").first.inner_text().split()[-3::2])
    assert low < 0.0253 * 50 and high == approx(5.572 * 50, rel=0.01)  # the tabulated 95% limits for a count of 1
    assert column(page, "nodes") == ["gpu01", "gpu02"] and not page.locator("#no-logs").count()
    kinds = zip(*(column(page, "kinds", number) for number in (1, 2, 3)), strict=True)
    assert list(kinds) == [("xid", "hardware", "2"), ("scratch_full", "system", "1")]
    assert column(page, "faults", 4) == ["corrected", "hardware", "system"]
    page.locator("#faults").get_by_role("link", name="1", exact=True).click()
    expect(page.locator("h1")).to_contain_text("Job 1")


def test_a_gpus_fault_is_marked_in_its_lane_and_a_nodes_across_all(page, address):
    visit(page, f"{address}gpus?{FIRST_HOURS}")
    lane = page.locator('[data-node=gpu01] .lane[data-index="2"]')
    assert page.locator(".mark").count() == 2
    assert position(page.locator("[data-node=gpu01] .lanes > .mark.timeout"), lane) == approx(0.25, abs=0.002)
    mark = lane.locator(".mark.failed")
    assert position(mark, lane) == approx(0.75, abs=0.002)
    assert "GPU 2 of gpu01 fell off the bus (Xid 79, hardware)\nDrain the node" in mark.get_attribute("title")
    mark.click()
    expect(page.locator("h1")).to_have_text("Node gpu01")
    lane = page.locator("#faults .lane")
    assert [position(each, lane) for each in lane.locator(".mark").all()] == approx([0.25, 0.75], abs=0.002)


def test_a_job_shows_the_faults_of_its_nodes_and_of_its_own_gpus(page, address):
    visit(page, f"{address}job?id=1")
    lane = page.locator(".lane")
    assert [position(each, lane) for each in lane.locator(".mark").all()] == approx([1 / 3, 1], abs=0.002)
    assert column(page, "faults", 6) == ["It only ran on that node", "It held that GPU"]
    expect(page.locator("#faults")).to_contain_text("Drain the node and restart it")
    visit(page, f"{address}job?id=2")
    assert column(page, "faults", 4) == ["system"] and page.locator(".mark").count() == 1


@pytest.mark.parametrize("path", ["reliability", f"gpus?{FIRST_HOURS}", "node?name=gpu01", "job?id=1"])
def test_the_logs_text_stays_text_and_fits_a_narrow_window(page, address, path):
    page.set_viewport_size({"width": 360, "height": 700})
    visit(page, address + path)
    assert [SCRIPT in text for text in page.locator("samp").all_inner_texts()].count(True) == 2
    assert not page.locator("main img, main script").count()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_fault_appears_on_an_open_page_and_an_erased_login_leaves_it(page, site):
    site.configure(OWN_KIND).ingest(sacct([Attempt(1, T0, T0, T0 + 60, user="zelda", gpus={"gpu01": [0]})]))
    with serving(site.lake, "--config", site.config) as address:
        page.goto(f"{address}reliability")
        expect(page.locator("#no-logs")).to_contain_text("jobtide ingest")
        log = line(30, "EXT4-fs error (device sda1): ext4_lookup: zelda is damaged")
        site.ingest(log, options=("--tz", "UTC", "--config", site.config))
        expect(page.locator("samp")).to_contain_text("zelda is damaged")
        expect(page.locator("#no-logs")).to_have_count(0)
        assert jobtide("forget", "zelda", "--yes", "--config", site.config).status == 0
        expect(page.locator("main")).not_to_contain_text("zelda")
        expect(page.locator("samp")).to_contain_text("is damaged")


def test_suspects_are_found_from_accounting_alone_and_each_has_a_screen(site):
    made = fleet.simulate(1, "accounting", nodes=60, days=40, lemons=2, factor=300)
    site.ingest(*made.inputs)
    suspects = (screens := Screens(site)).csv("reliability?last=all&csv=suspects")
    assert {row["node"] for row in suspects} == made.lemons
    html = screens.html("reliability?last=all")
    assert all(row["suspect_because"] in html for row in suspects) and "No logs of nodes" in html
    assert all(screens.html(link) for link in links(html) if link.startswith("./node?"))
    assert len(screens.csv("reliability?last=all&csv=nodes")) == 60


def test_a_gpu_is_a_suspect_in_a_lake_that_has_only_logs(site):
    log = [line(at * DAY, "tick", f"n{number}") for number in range(30) for at in (0, 30)]
    site.ingest("".join(sorted(log + [line(day * DAY, xid(79, gpu=1), "n7") for day in range(1, 9)])))
    suspects = (screens := Screens(site)).csv("reliability?csv=suspects")
    assert [(row["node"], row["pci_address"]) for row in suspects] == [("n7", ""), ("n7", ADDRESSES[1])]
    assert "1 node, 1 GPU" in screens.text("reliability") and len(screens.data("node?name=n7")["marks"]) == 8


def test_a_node_is_found_by_its_name_in_the_log_and_only_in_its_own_cluster(site):
    node = "GPU01.example.org"
    for cluster, log in (("a", line(30, xid(79))), ("b", line(30, xid(79), "gpu02"))):
        inputs = node_poll({node: None}, T0), node_poll({node: ("DOWN", "fan")}, T0 + 60), log
        site.ingest(*inputs, options=("--tz", "UTC", "--cluster", cluster))
    screens = Screens(site)
    assert [(each["cluster"], len(each["marks"])) for each in screens.data("gpus")["nodes"]] == [("a", 1), ("b", 0)]
    for name in (node, "gpu01"):
        text = screens.text(f"node?name={name}&cluster=a")
        assert "fan" in text and "fell off the bus" in text


def test_in_a_flood_each_mark_stands_for_several_faults_and_shows_the_worst(site, monkeypatch):
    monkeypatch.setattr(faults, "MARKS", 100)
    log = [line(600 * number, xid(63)) for number in range(144)] + [line(1500, xid(79, gpu=1))]
    site.ingest("".join(sorted(log)))
    marks = Screens(site).data(f"node?name=gpu01&since={utc(T0)}&until={utc(T0 + DAY)}")["marks"]
    assert len(marks) == 24 and sum(1 + mark["others"] for mark in marks) == len(log)
    assert (marks[-1]["code"], marks[-1]["others"]) == ("79", 6)


def test_the_configs_order_of_gpus_decides_whose_fault_it_is(site):
    site.ingest(polls(JOBS, 60), sacct(JOBS), line(HOUR, xid(79)), gpu_list())
    screens = Screens(site.configure('[[gpu_map]]\nnodes = "gpu*"\norder = [2, 3, 0, 1]'))
    assert [screens.data(f"job?id={number}")["faults"].total for number in (1, 2)] == [0, 1]
