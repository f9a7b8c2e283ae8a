"""Filters, links and tabs lead to what was asked for, and what they hide does not pass for nothing."""

import re
import shlex
import time

import pytest

from jobtide.web import gpus
from jobtide.web.screens import GROUPS, SCREENS
from tests.support.kit import EXAMPLES, Site, jobtide
from tests.support.node_simulation import node_poll
from tests.support.pages import Screens, add_events, alert, links
from tests.support.simulation import T0, Attempt, poll, sacct, utc

HOUR = 3600
CONFIG = """
[[rate]]
cpu_hour = 1
[[budget]]
account = "physics"
amount = 10
[[account]]
name = "physics"
parent = "science"
[[account]]
name = "bio"
parent = "science"
"""
JOBS = [
    Attempt(1, T0, T0, T0 + HOUR, gpus={"gpu01": [0]}),
    Attempt(2, T0, T0 + 2 * HOUR, T0 + 3 * HOUR, "FAILED", user="bo", gpus={"gpu01": [0]}),
    Attempt(3, T0, T0, T0 + 2 * HOUR, "TIMEOUT", account="bio", gpus={"gpu02": [0]}),
]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """gpu03 runs no job, and is down in the second hour. No source says which partitions a node is in."""
    site = Site(tmp_path_factory.mktemp("finding")).configure(CONFIG)
    up = dict.fromkeys(("gpu01", "gpu02", "gpu03"))
    nodes = (node_poll(up | {"gpu03": ("DOWN", "fan") if hour == 1 else None}, T0 + hour * HOUR) for hour in range(3))
    site.ingest(sacct(JOBS), *nodes)
    return site, Screens(site)


def ids(screens, filters):
    return "".join(row["job_id"] for row in screens.csv(f"jobs?{filters}&sort=job&csv=jobs"))


def test_jobs_are_chosen_by_what_they_did_in_the_period(lab):
    period = f"since={utc(T0 + 1800)}&until={utc(T0 + 5400)}"
    cases = {"": "123", "node=gpu01": "1", "which=ran": "13", "which=ended": "1", "which=queued": ""}
    assert {filters: ids(lab[1], f"{period}&{filters}") for filters in cases} == cases
    assert ids(lab[1], "outcome=failed,Timeout") == "23"


def test_an_unknown_node_among_known_ones_is_pointed_out(lab):
    assert lab[1].data("nodes?node=gpu03,gpu4,gpu0*,cpu*")["notes"] == ["no node fits 'gpu4', 'cpu*'"]
    assert not lab[1].data("nodes?node=gpu[01-03]")["notes"]


def test_an_outage_is_listed_whatever_the_page_and_the_filters_on_jobs(lab, monkeypatch):
    monkeypatch.setattr(gpus, "LANES", 4)
    for filters in ("page=1", "partition=gpu", "user=bo"):
        assert [row["node"] for row in lab[1].data(f"gpus?{filters}")["outages"].rows] == ["gpu03"], filters
    assert "leaves out 3 nodes with no known partition" in lab[1].text("nodes?partition=gpu")


def test_an_outage_that_only_a_log_tells_of_is_in_its_nodes_partition(site):
    polled = node_poll({"g1": None}, T0).replace("CfgTRES", "Partitions=gpu\n   CfgTRES")
    site.ingest(polled, "[2025-03-01T09:05:00.000] error: Nodes g1 not responding, setting DOWN\n")
    assert [row["node"] for row in Screens(site).csv("nodes?partition=gpu&csv=outages")] == ["g1"]


def test_an_empty_list_says_what_may_hide_its_rows(lab):
    _, screens = lab
    assert "No outage is known in this period. Only what fits state “OFF” is shown" in screens.text("nodes?state=OFF")
    assert "This list has only 1 page" in screens.text("nodes?page=2")
    html = screens.html("jobs?user=bo&outcome=timeout&sort=job")
    assert links(html, ">Remove these filters") == ["./jobs?sort=job"]
    assert "There are no rows, as the period has none" in screens.text("charges?until=2020-01-01")
    assert "There are no rows, as the filters choose none" in screens.text("charges?user=bo&account=bio")
    assert "Nothing that you may see" in Screens(lab[0], "nobody").text("charges")


def test_a_manager_sees_the_alerts_on_their_budgets(site):
    now = int(time.time())
    site.write("sacct.txt", sacct([Attempt(1, now - HOUR, now - HOUR, now - 60)]))
    source = '[[source]]\nname = "acct"\ntail = "sacct.txt"\ntz = "UTC"\n'
    site.configure(CONFIG.replace("amount = 10", "amount = 2") + source).run_until_idle()
    site.run_until_idle()
    add_events(site, "alert", [alert("fired", "a", "a node is down", subject="physics")])
    [seen] = Screens(site, "meg", manages=["science"]).csv("alerts?csv=open")
    assert "account physics has used" in seen["summary"]
    for screens in (Screens(site, "ana"), Screens(site, "max", manages=["bio"])):
        assert not screens.csv("alerts?csv=open") and "Only administrators see the others" in screens.text("")


def test_a_child_account_is_not_shown_as_its_parent(lab):
    rows = lab[1].csv("charges?account=physics&csv=charges")
    assert [(row["tree"], row["charge"]) for row in rows] == [("science/physics", "8.00")]
    assert [row["charge"] for row in lab[1].csv("charges?account=science&csv=charges")] == ["16.00", "8.00", "8.00"]


def test_a_budget_leads_to_its_users_and_a_user_to_their_jobs(lab):
    _, screens = lab
    [link] = links(screens.html(f"budgets?until={utc(T0 + HOUR)}"), ">by user")
    assert [(row["user_name"], row["charge"]) for row in screens.data(link)["table"].rows] == [("ana", 4)]
    [link] = links(screens.html(link), ">ana<")
    assert [row["display_id"] for row in screens.data(link)["table"].rows] == ["1"]
    [link] = links(screens.html("report?name=failures&by=user"), ">bo<")
    assert [row["display_id"] for row in screens.data(link)["jobs"].rows] == ["2"]


def test_a_users_budget_is_shown_to_them_and_to_their_manager_alone(site):
    site.configure(CONFIG + '[[budget]]\naccount = "physics"\nuser = "Bo"\namount = 5').ingest(sacct(JOBS))
    whole, own = (None, 8), ("bo", 4)
    for screens, expected in [
        (Screens(site), [whole, own]),
        (Screens(site, "meg", manages=["science"]), [whole, own]),
        (Screens(site, "ana"), []),
        (Screens(site, "bo"), [own]),
    ]:
        assert [(row["user_name"], row["used"]) for row in screens.data("budgets")["table"].rows] == expected
    [link] = links(screens.html("budgets"), ">bo<")
    assert [row["display_id"] for row in screens.data(link)["table"].rows] == ["2"]


def test_the_same_on_the_command_line_is_the_same(lab):
    _, *words = shlex.split(lab[1].data("charges?by=user")["command"])
    assert jobtide(*words, "-o", "csv").out.split() == [
        ",".join(row)
        for rows in [lab[1].csv("charges?by=user&csv=charges")]
        for row in (rows[0], *map(dict.values, rows))
    ]


def test_notes_have_the_viewers_zone_and_commands_only_for_administrators(site):
    moments = [*range(0, 100, 10), *range(1000, 1100, 10), 2000]
    site.ingest("".join(poll([Attempt(1, T0, T0), Attempt(2, T0 + 1999)], T0 + at) for at in moments))
    admins, users = (Screens(site, user).html("?tz=Asia/Kolkata") for user in (None, "ana"))
    assert "from 2025-03-01 14:31:30 IST to 2025-03-01 15:03:20 IST</li>" in users and "jobtide sql" not in users
    assert "<code>jobtide sql &#39;FROM gaps&#39;</code>" in admins
    assert "9999-99-99T99:99:99Z" in Screens(site).text("?cluster=9999-99-99T99:99:99Z")


def tabs(screens, path=""):
    return {tab.path for tabs in screens.visit(path).groups.values() for tab in tabs}


def test_only_the_tabs_that_there_is_data_for_are_shown(lab, site):
    site.ingest(EXAMPLES / "workqueue")
    assert tabs(Screens(site)) == {"", "workers", "report"} and "queue" in tabs(Screens(site), "queue")
    assert Screens(site).data("report")["offered"] == ["churn"]
    everything = {tab.path for group in GROUPS.values() for tab in group}
    assert everything == {path for path, screen in SCREENS.items() if not screen.section}
    assert everything - tabs(lab[1]) == {"workers", "profiles", "efficiency", "energy", "alerts"}
    assert re.findall(r'aria-current="\w+">([\w ]+)', lab[1].html("node?name=gpu01"))[:2] == ["Cluster", "Nodes"]
