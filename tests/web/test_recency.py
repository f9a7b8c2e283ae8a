"""Old data never passes for the present."""

import time

import pytest

from jobtide.lake.freshness import Freshness
from jobtide.lake.layout import Lake
from tests.support.node_simulation import node_poll
from tests.support.pages import Screens, add_events
from tests.support.simulation import T0, Attempt, poll, polls, utc

DAY = 86400


def watched(site, *, jobs_ago, nodes_ago, beats_ago):
    """A cluster whose two sources last had data, and a heartbeat, so many seconds ago."""
    now = int(time.time())
    last = {"slurm-jobs": now - jobs_ago, "slurm-nodes": now - nodes_ago}
    site.ingest(poll([Attempt(1, now - 3600)], last["slurm-jobs"]), node_poll({"g1": None}, last["slurm-nodes"]))
    Freshness({"default": last}).save(Lake(site.lake))
    beat = {"type": "source.heartbeat", "cluster": "default", "observed_at": (now - beats_ago) * 1000}
    reasons = {name: "silent" if at < now - beats_ago else "alive" for name, at in last.items()}
    add_events(
        site,
        "source",
        [beat | {"source": name, "since": at * 1000, "reason": reasons[name]} for name, at in last.items()],
    )
    return now


@pytest.mark.parametrize(
    ("jobs_ago", "nodes_ago", "beats_ago", "stopped"),
    [(60, 60, 60, []), (2000, 2000, 2000, ["jobs", "nodes"]), (2000, 60, 60, ["jobs"]), (60, 2000, 60, ["nodes"])],
    ids=["all is well", "run has stopped", "job polls have stopped", "node polls have stopped"],
)
def test_every_viewer_is_told_of_a_source_that_has_stopped(site, jobs_ago, nodes_ago, beats_ago, stopped):
    now = watched(site, jobs_ago=jobs_ago, nodes_ago=nodes_ago, beats_ago=beats_ago)
    states = {row["source"]: row["state"] for row in Screens(site).csv("?csv=sources")}
    assert states == {f"slurm-{each}": "stale" if each in stopped else "ok" for each in ("jobs", "nodes")}
    screens = Screens(site, "ana")
    for path in ("", "queue", "nodes", "job?id=1", "alerts"):
        text = screens.text(path)
        assert [each for each in ("jobs", "nodes") if f"the {each} of default may be out of date" in text] == stopped
    assert "out of date" not in screens.text(f"?until={utc(now - 3000)}")
    assert (" ago</b>" in screens.html("")) == (len(stopped) == 2)


def test_a_cluster_that_stopped_long_ago_does_not_count_at_the_end_of_all_time(site):
    old, new = (
        polls([Attempt(1, T0), Attempt(2, T0, T0 + 60)], 60),
        poll([Attempt(3, T0 + 660 * DAY)], T0 + 660 * DAY + 5),
    )
    site.ingest(old, node_poll({"o1": ("DOWN", "fan")}, T0), options=("--cluster", "old"))
    site.ingest(new, node_poll({"n1": None}, T0 + 660 * DAY), options=("--cluster", "new"))
    screens = Screens(site)
    for period in ("last=all", "last=24h"):
        shown, text = screens.data(f"?{period}"), screens.text(f"?{period}")
        assert (shown["now"]["running"], shown["now"]["waiting"], shown["nodes"], shown["nodes_out"]) == (0, 1, 1, 0)
        assert "leave out the jobs of old" in text and "the nodes of old are left out" in text
        assert [row["display_id"] for row in screens.csv(f"queue?{period}&csv=waiting")] == ["3"]
        assert [row["node"] for row in screens.csv(f"nodes?{period}&csv=nodes")] == ["n1"]
    assert [row["display_id"] for row in screens.csv("jobs?last=24h&csv=jobs")] == ["3"]
    assert screens.data("?cluster=old")["now"] == {"running": 1, "waiting": 1, "gpus_held": 0}
    assert "The queue at that time is not known" in screens.text(f"queue?cluster=old&until={utc(T0 + 9 * DAY)}")


def test_jobs_that_were_last_seen_hours_ago_count_and_are_marked(site):
    site.ingest(polls([Attempt(1, T0)], 60), options=("--cluster", "late"))
    site.ingest(poll([Attempt(3, T0 + 7200)], T0 + 7205), options=("--cluster", "new"))
    screens = Screens(site)
    waiting = [
        (row["display_id"], row["waited_seconds"], row["last_seen_at"]) for row in screens.csv("queue?csv=waiting")
    ]
    assert waiting == [("3", "5", ""), ("1", "60", utc(T0 + 60))]
    assert "the jobs of late count as they were at 2025-03-01 09:01:00 UTC" in screens.text("?last=all")


def test_a_node_has_the_state_that_it_had_at_the_periods_end(site):
    site.ingest("".join(node_poll({"g1": ("DOWN", "fan") if at == 60 else None}, T0 + at) for at in (0, 60, 600)))
    screens, until = Screens(site), f"until={utc(T0 + 180)}"
    assert screens.data(f"nodes?{until}")["counts"]["DOWN"] == 1
    assert "DOWN fan For 2 min" in screens.text(f"node?name=g1&{until}")
    assert [row["state"] for row in screens.data("node?name=g1")["latest"]] == ["UP"]


def test_a_moment_in_a_gap_is_marked_and_only_administrators_see_why(site):
    site.ingest("".join(node_poll({"g1": None}, T0 + at) + poll([Attempt(1, T0, T0)], T0 + at) for at in (0, 60)))
    site.ingest(poll([Attempt(1, T0, T0, T0 + 70)], T0 + 90))
    gap = {"type": "source.gap", "cluster": "default", "source": "slurm-jobs", "reason": "cat: /secret: not found"}
    add_events(site, "source", [gap | {"since": (T0 + 10) * 1000, "occurred_at": (T0 + 50) * 1000}])
    for path in ("", "queue", "nodes"):
        assert "was not watched at the period's end" in Screens(site).text(f"{path}?until={utc(T0 + 30)}")
        assert "was not watched at the period's end" not in Screens(site).text(f"{path}?until={utc(T0 + 55)}")
    assert "/secret" in Screens(site).text("charges?last=all")
    for path in ("", "queue", "jobs?last=1h", "charges?last=all"):
        assert "a gap in source" in (text := Screens(site, "ana").text(path)) and "/secret" not in text


def test_the_jobs_that_ran_at_a_past_moment_are_one_click_away(site):
    jobs = [Attempt(1, T0, T0, T0 + 100), Attempt(2, T0, T0, T0 + 300), Attempt(3, T0, T0 + 250, T0 + 300)]
    site.ingest(polls(jobs, 400))
    shown = Screens(site).data(f"?until={utc(T0 + 200)}")
    listed = Screens(site).csv(shown["running_link"].removeprefix("./") + "&csv=jobs")
    assert shown["now"]["running"] == 1 and [row["display_id"] for row in listed] == ["2"]
