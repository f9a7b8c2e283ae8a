"""Conditions that began in old input, and alerts whose state is lost."""

import pytest

from tests.support.faults import failed, failing_array, node_listing
from tests.support.live_alerts import Live, story
from tests.support.simulation import T0, listing

DAY = 86400
DOWN, DRAIN = ("DOWN", "fan", T0 + 60), ("IDLE+DRAIN", "fan", T0 + 60)


@pytest.mark.parametrize("later", [30, 30 * DAY])
@pytest.mark.parametrize(("fault", "rule"), [(DOWN, "node_down"), (DRAIN, "node_drained")])
def test_an_ingested_outage_pages_once_and_only_if_a_live_poll_still_shows_it(fault, rule, later):
    live = Live()
    live.ingest(0, node_listing(still=None, mended=None, gone=None))
    assert live.ingest(60, node_listing(still=fault, mended=fault, gone=fault)) == []
    for event in [event for _, events in live.events for event in events]:  # each start may read them again
        live.engine.feed(event, old=True)
    live.restart(now := 60 + later)
    for at in (now, now + 30, now + 60):
        live.nodes(at, still=fault, mended=None)
    live.nodes(now + 90, still=None, mended=None)
    assert story(live.alerts) == [("fired", rule, 60), ("resolved", rule, now + 90)]
    assert {(alert["subject"], alert["backfill"], alert["count"]) for alert in live.alerts} == {("still", False, 1)}


@pytest.mark.parametrize("read_at", [60, DAY], ids=["seen live", "a backfill by the live source"])
def test_an_outage_from_the_roles_absence_pages_if_its_source_saw_it_and_still_works(read_at):
    away, live = Live(), Live(start=3 * DAY)
    away.nodes(0, n1=None, n2=None)
    for at, nodes in ((60, {"n1": DOWN, "n2": DOWN}), (90, {"n1": DOWN, "n2": None})):
        away.capture(at, node_listing(**nodes), "nodes", read_at=T0 + at + read_at)
    away.beat(3 * DAY, "nodes")
    for event in [event for _, events in away.events for event in events]:
        live.engine.feed(event)
    live.wait(3 * DAY + 10)
    assert [alert["subject"] for alert in live.alerts] == (["n1"] if read_at == 60 else [])


def test_a_node_that_was_down_when_old_history_begins_is_recorded_as_old():
    live = Live(start=DAY)
    live.ingest(60, node_listing(n1=DOWN), read_at=T0 + DAY)
    live.nodes(DAY + 10, n1=DOWN), live.wait(DAY + 20)
    assert [alert["backfill"] for alert in live.alerts] == [True]


def test_an_old_outage_with_no_recorded_end_is_not_revived_by_another():
    live = Live(start=DAY)
    live.nodes(DAY, n1=None)
    live.ingest(60, node_listing(n1=DOWN), read_at=T0 + DAY)
    live.nodes(DAY + 30, n1=("IDLE+DRAIN", "psu", T0 + DAY + 30))
    live.nodes(DAY + 60, n1=("IDLE+DRAIN", "new psu", T0 + DAY + 60))
    assert live.wait(DAY + 90) == [("fired", "node_drained", DAY + 30)]


def test_an_ingested_stall_pages_when_a_live_catalog_still_shows_it():
    def catalog(at):
        record = f'"name": "h", "address": "10.0.0.1", "port": 9123, "starttime": {T0}, "lastheardfrom": {T0 + at}'
        return (
            f'[{{"type": "wq_master", "project": "p", {record}, "workers": 0, "tasks_waiting": 9, "tasks_running": 0}}]'
        )

    live = Live()
    for at in range(60, 360, 60):
        assert live.ingest(at, catalog(at), format="catalog-json") == []
    live.capture(360, catalog(360), format="catalog-json")
    assert [each[:2] for each in live.wait(370)] == [("fired", "manager_stalled")]


def busy_hour(lose_at, backup_at=None):
    """A long and a short outage, a storm of failures with its notice, and a source that falls silent."""
    config = '[[rule]]\nname = "job_failed"\n'
    live, backup = Live(config), None
    storm = [failed(n, T0 + 60 + 10 * n, node=f"n{n}") for n in range(1, 60)]
    for at in range(0, 3600, 60):
        live.capture(at, listing(storm, T0 + at))
        live.nodes(at, long=DOWN if 60 <= at < 3000 else None, short=DOWN if 60 <= at < 300 else None)
        if at == 0 or at >= 2400:
            live.beat(at, "quiet")
        if at == backup_at:
            backup = live.engine.save()
        if at == lose_at:
            live.lose_state(at, config, backup)
            for event in [event for _, events in live.events for event in events]:  # as Kafka delivers them again
                live.engine.feed(event)
    return live.alerts


@pytest.fixture(scope="module")
def undisturbed():
    alerts = busy_hour(None)
    fired = {alert["rule"] for alert in alerts if alert["type"] == "alert.resolved"}
    assert fired == {"node_down", "mass_failure", "source_silent"}
    return alerts


@pytest.mark.parametrize(("lose_at", "backup_at"), [(240, None), (420, None), (1200, None), (420, 60), (1200, 120)])
def test_a_lost_or_older_state_changes_no_incident(undisturbed, lose_at, backup_at):
    def outline(alerts):
        return sorted((alert["rule"], alert["subject"], alert["type"], alert["event_id"]) for alert in alerts)

    assert outline(busy_hour(lose_at, backup_at)) == outline(undisturbed)


def test_an_array_gives_no_second_notice_after_a_loss():
    live = Live(config := '[[rule]]\nname = "job_failed"\n')
    header, first, second = failing_array(2, T0, 2000).splitlines(keepends=True)
    live.capture(10, header + first), live.wait(500)
    live.lose_state(600, config)
    live.capture(1010, header + second)
    assert live.wait(2000) == [("notice", "job_failed", 0)]


def test_a_series_with_more_jobs_than_its_alert_names_stays_one_alert():
    live = Live()
    jobs = [failed(n, T0 + 20 * n, outcome="OUT_OF_MEMORY") for n in range(1, 41)]
    live.capture(500, listing(jobs, T0 + 500, min_job_age=DAY)), live.wait(520)
    live.lose_state(600)
    for event in live.events[0][1]:
        live.engine.feed(event)
    live.capture(800, listing(jobs, T0 + 800, min_job_age=DAY))
    assert [each[0] for each in live.wait(DAY)] == ["fired", "resolved"] and live.alerts[1]["count"] == len(jobs)


def test_a_lost_alert_that_nothing_could_end_is_closed():
    live = Live()
    live.nodes(60, n1=DOWN), live.wait(70)
    live.lose_state(100, '[[rule]]\nname = "node_down"\nenabled = false')
    assert live.wait(110) == [("fired", "node_down", 60), ("resolved", "node_down", 100)]
    assert live.alerts[1]["summary"].endswith("node n1 is DOWN: fan")
