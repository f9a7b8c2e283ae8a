"""The page by keyboard and by touch, and while it updates."""

from datetime import datetime
from itertools import pairwise

import pytest
from playwright.sync_api import expect
from pytest import approx

from tests.support import gpus
from tests.support.browsing import LOGIN, serving, visit
from tests.support.kit import ROOT, Site
from tests.support.simulation import SACCT_HEADER, T0, Attempt, sacct, utc

OUTCOMES = ("COMPLETED", "FAILED", "TIMEOUT", "REQUEUED", "CANCELLED")
PERIOD = f"since={utc(T0)}&until={utc(T0 + 600)}"
# The lowest contrast between an element's text and what lies behind it.
CONTRAST = """elements => Math.min(...elements.map(element => {
  const canvas = document.createElement("canvas").getContext("2d"), layers = [];
  for (let each = element; each; each = each.parentElement) layers.unshift(getComputedStyle(each).backgroundColor);
  const light = (colours) => {
    for (const colour of colours) { canvas.fillStyle = colour; canvas.fillRect(0, 0, 1, 1); }
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map(v => v < 11 ? v / 3294 : (v / 269 + 0.0521) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const ratio = light(layers) / light([getComputedStyle(element).color]);
  return Math.max(ratio, 1 / ratio);
}))"""


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("interaction"))
    jobs = [Attempt(n, T0, T0, T0 + 600, OUTCOMES[n % 5], gpus={f"g{n}": [0, 1]}) for n in range(1, 21)]
    jobs += [Attempt(21, T0, T0, gpus={"g1": [2]}), Attempt(22, T0)]
    times = "2025-03-01T09:00:00|2025-03-01T09:00:00|2025-03-01T09:02:00"
    tasks = (
        f"123456789_{n}|{900 + n}|scan|ana|physics|gpu|COMPLETED|0:0|{times}|01:00:00|a1|gres/gpu=1|\n"
        for n in (11, 12)
    )
    used = [each for n, use in enumerate((0, 10, 50, 90), 1) for each in gpus.readings(f"g{n}", 0, 0, 600, use)]
    site.ingest(sacct(jobs), SACCT_HEADER + "".join(tasks), gpus.job_polls(jobs[:4]), gpus.pages(used))
    with serving(site.lake) as address:
        yield site, address


@pytest.fixture
def phone(browser):
    device = {"viewport": {"width": 380, "height": 700}, "has_touch": True, "is_mobile": True}
    with browser.new_context(**device, extra_http_headers=LOGIN) as context:
        yield context.new_page()


def swipe(page, start, end):
    """A real finger, for which the browser decides whether to scroll."""
    session = page.context.new_cdp_session(page)
    points = [
        {"x": start[0] + (end[0] - start[0]) * n / 10, "y": start[1] + (end[1] - start[1]) * n / 10} for n in range(11)
    ]
    for kind, touches in [
        ("touchStart", points[:1]),
        *(("touchMove", [each]) for each in points[1:]),
        ("touchEnd", []),
    ]:
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": touches})


@pytest.mark.parametrize(("path", "area"), [("gpus", "[data-node=g2] .lanes"), ("", "[data-kind=queue] .nsewdrag")])
def test_a_finger_scrolls_down_and_zooms_sideways(phone, served, path, area):
    visit(phone, f"{served[1]}{path}?{PERIOD}")

    def box():
        phone.locator(area).evaluate("element => element.scrollIntoView({block: 'center'})")
        found = phone.locator(area).bounding_box()
        return found["x"], found["y"] + found["height"] / 2, found["width"]

    (x, y, width), before = box(), phone.evaluate("scrollY")
    swipe(phone, (x + 50, y), (x + 50, y - 150))
    phone.wait_for_function("before => scrollY > before + 50", arg=before)
    visit(phone, phone.url)
    x, y, width = box()
    swipe(phone, (x + width * 0.25, y), (x + width * 0.75, y))
    expect(phone.get_by_label("Since")).not_to_have_value(utc(T0))
    ends = [datetime.fromisoformat(phone.get_by_label(name).input_value()) for name in ("Since", "Until")]
    assert [end.timestamp() - T0 for end in ends] == approx([150, 450], abs=6)


@pytest.mark.parametrize("path", [f"gpus?node=a1&{PERIOD}", "job?id=123456789"])
def test_the_tasks_of_an_array_keep_their_numbers_on_a_phone(phone, served, path):
    visit(phone, served[1] + path)
    for task in ("_11", "_12"):
        label = phone.get_by_text(task, exact=True)
        own, room = label.bounding_box(), label.locator("xpath=ancestor::a").bounding_box()
        assert own["x"] + own["width"] <= room["x"] + room["width"]
        start, shown = (label.locator(f"xpath={part}").bounding_box() for part in ("preceding-sibling::span", ".."))
        assert start["y"] >= shown["y"] + shown["height"] - 1, "a start that does not fit is not shown in part"


def test_a_phone_shows_the_charge_the_share_used_and_the_day_it_runs_out(phone, site):
    site.configure('[[rate]]\ncpu_hour = 900\n[[budget]]\naccount = "astrophysics"\namount = 1000')
    site.ingest(sacct([Attempt(1, T0, T0, T0 + 3600, account="astrophysics")]))
    with serving(site.lake, "--config", site.config) as address:
        for path, texts in {
            "charges": ["3,600.00"],
            "charges?by=job": ["3,600.00"],
            "budgets": ["360.0%", "2025-03-01"],
        }.items():
            phone.goto(address + path)
            for text in texts:
                box = phone.locator("td", has_text=text).first.bounding_box()
                assert box["x"] + box["width"] <= phone.viewport_size["width"], (path, text)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_on_colours_can_be_read(page, served, scheme):
    page.emulate_media(color_scheme=scheme)
    for path in (f"gpus?{PERIOD}", f"gpus?{PERIOD}&shade=use", "jobs"):
        page.goto(served[1] + path)
        assert 4.5 <= page.locator(".bar, main .tag").evaluate_all(CONTRAST) < 21, path
    page.emulate_media(color_scheme="light")


def test_a_job_can_be_found_by_keyboard_and_back_restores_the_fields(page, served):
    page.goto(f"{served[1]}jobs?user=ana")
    page.get_by_label("Search").focus()
    page.keyboard.type("17\n")
    expect(page.locator(".heading p")).to_contain_text("1 attempt")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")  # skips to the content
    for _ in range(30):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent") == "17":
            break
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_contain_text("Job 17")
    page.go_back()
    while "q=" in page.url:
        page.go_back()
    expect(page.get_by_label("Search")).to_have_value("")
    expect(page.get_by_label("User")).to_have_value("ana")


def test_an_update_keeps_focus_selection_and_scroll_and_adds_a_new_cluster(page, site):
    site.ingest(sacct([Attempt(n, T0, T0, T0 + 60, name=f"fold{n}") for n in range(1, 5)]))
    with serving(site.lake, token="s3cret") as address:
        page.set_viewport_size({"width": 500, "height": 900})
        page.set_extra_http_headers({})
        page.goto(address.replace("//", "//any:s3cret@") + "jobs")
        page.get_by_role("link", name="2", exact=True).focus()
        page.get_by_text("fold3").evaluate("cell => getSelection().selectAllChildren(cell)")
        page.get_by_role("link", name="2", exact=True).focus()
        page.locator(".scroll").evaluate("table => table.scrollLeft = 120")
        state = (
            "[document.activeElement.textContent, `${getSelection()}`, document.querySelector('.scroll').scrollLeft]"
        )
        before = page.evaluate(state)
        site.ingest(sacct([Attempt(9, T0 + 5, T0 + 5, T0 + 70)]), options=("--tz", "UTC", "--cluster", "new"))
        expect(page.locator("#jobs td a")).to_have_text(["9", "4", "3", "2", "1"])
        assert page.evaluate(state) == before == ["2", "fold3", 120]
        page.get_by_label("Cluster").select_option("new")
        page.get_by_role("button", name="Apply").click()
        expect(page.locator("#jobs td a")).to_have_text(["9"])


def test_the_labels_of_threads_do_not_overprint_on_a_phone(phone, site):
    phone.set_viewport_size({"width": 280, "height": 700})
    site.ingest(ROOT / "tests/fixtures/maqao-csv/threads.csv")
    with serving(site.lake) as address:
        phone.goto(f"{address}profiles")
        visit(phone, address + phone.locator("td a").first.get_attribute("href"))
        boxes = [each.bounding_box() for each in phone.locator(".xtick text").all()]
        assert boxes and all(a["x"] + a["width"] <= b["x"] for a, b in pairwise(boxes))


@pytest.mark.long
def test_the_page_follows_a_pipeline_on_kafka(page, site, kafka):
    site.write("sacct.txt", sacct([Attempt(1, T0, T0, T0 + 60)]))
    site.configure('flush = "1s"\n[[source]]\nname = "acct"\ntail = "sacct.txt"\ntz = "UTC"\n', kafka).start()
    with serving(site.lake, "--config", site.config) as address:
        page.goto(f"{address}jobs")
        expect(page.locator("#jobs td a")).to_have_text(["1"], timeout=120_000)
        with (site.folder / "sacct.txt").open("a") as file:
            file.write(sacct([Attempt(2, T0 + 5, T0 + 5, T0 + 60)]).removeprefix(SACCT_HEADER))
        expect(page.locator("#jobs td a")).to_have_text(["2", "1"])
