"""The live engine, on the real processor's events and with time as an input."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobtide.alerts import engine as engines
from jobtide.alerts.engine import Engine
from jobtide.alerts.enrichment import RULE_TYPES
from jobtide.alerts.state import State
from jobtide.core.processor import Processor
from jobtide.kafka import codec
from jobtide_connectors.capture import Capture
from jobtide_connectors.errors import JobtideError
from tests.support.faults import failed, failing_array
from tests.support.kit import EXAMPLES, ROOT
from tests.support.live_alerts import Live, rules_of, story
from tests.support.simulation import T0, Attempt, captured, listing

DAY = 86400


def test_each_incident_has_its_own_entity_and_names_its_events():
    live = Live()
    for at in range(0, 400, 20):
        live.nodes(at, n1=("DOWN", "fan", T0 + at // 100 * 100) if at // 100 % 2 else None)
    assert story(live.alerts) == [
        ("fired", "node_down", 100),
        ("resolved", "node_down", 200),
        ("fired", "node_down", 300),
    ]
    first, ended, second = live.alerts
    assert first["entity"] == ended["entity"] != second["entity"]
    downs = [event["event_id"] for _, events in live.events for event in events if event["to_state"] == "DOWN"]
    assert first["event_ids"] + second["event_ids"] == downs


def test_a_node_that_was_down_long_before_is_recorded_as_old():
    live = Live()
    live.nodes(0, old=("DOWN", "fan", T0 - 9 * DAY), new=("DOWN", "psu", T0 - 60))
    live.wait(10)
    live.nodes(30, old=None, new=None)
    assert sorted((alert["subject"], alert["type"], alert["backfill"]) for alert in live.alerts) == [
        (node, f"alert.{change}", node == "old") for node in ("new", "old") for change in ("fired", "resolved")
    ]


def test_a_node_that_went_down_while_the_collector_was_away_pages():
    live = Live()
    live.nodes(0, n1=None)
    live.beat(300, "nodes")
    live.restart(7200)
    live.nodes(7201, n1=("DOWN", "fan", T0 + 1000))
    live.beat(7500, "nodes")
    assert live.wait(7600) == [("fired", "node_down", 1000)] and not live.alerts[0]["backfill"]


def test_a_dead_manager_pages_though_its_catalog_lists_it_for_half_an_hour():
    live = Live()
    record = (
        f'{{"type": "wq_master", "project": "reco", "name": "h", "address": "10.0.0.1", "port": 9123, "starttime": {T0}'
    )
    record += f', "lastheardfrom": {T0 + 60}, "workers": 4, "tasks_waiting": 9, "tasks_running": 4}}'
    for at in range(60, 2100, 60):
        live.capture(at, f"[{record * (at < 1860)}]", format="catalog-json")
        live.beat(at)
    (ended,) = [event for _, events in live.events for event in events if event["type"] == "manager.ended"]
    assert ended["backfill"] and story(live.alerts) == [("fired", "manager_died", 60)]


@pytest.mark.parametrize("read_at", [600, 3 * DAY], ids=["found before the role's first start", "backfill"])
def test_old_events_start_nothing(read_at):
    live = Live(start=3 * DAY)
    for text in (
        failing_array(50),
        (EXAMPLES / "slurm" / "slurmctld.log").read_text().replace("2026-12-25", "2025-03-02"),
    ):
        for event in live.processor.handle(
            Capture(kind="snapshot", tz="UTC", data=text.encode(), captured_at=T0 + read_at, read_at=T0 + read_at)
        ):
            live.engine.feed(event)
    assert live.wait(4 * DAY) == []


def test_the_clock_alone_resolves_an_alert_with_its_final_count():
    live = Live()
    jobs = [failed(n, T0 + 50 + n) for n in range(1, 100)]
    for at in range(0, 200, 30):
        live.capture(at, listing(jobs, T0 + at))
    live.restart(500)
    assert live.wait(3000) == [("fired", "mass_failure", 60), ("resolved", "mass_failure", 149 + 900)]
    assert live.alerts[1]["count"] == 99 and "99 jobs of ana" in live.alerts[1]["summary"]


def test_a_silent_collector_is_one_alert_and_makes_no_job_stuck():
    live = Live()
    live.beat(0), live.beat(0, "nodes")
    live.capture(60, listing([Attempt(7, T0, T0, T0 + 50)], T0 + 60).replace("=COMPLETED", "=COMPLETING"))
    for at in range(100, 3000, 100):
        live.wait(at)
    live.beat(3000), live.beat(3001, "nodes")
    live.capture(3010, listing([Attempt(7, T0, T0, T0 + 50)], T0 + 60))
    assert story(live.alerts) == [("fired", "source_silent", 900), ("resolved", "source_silent", 3001)]
    assert "jobs, nodes" in live.alerts[0]["summary"]


def test_a_restart_after_a_long_stop_is_no_silence():
    live = Live()
    live.beat(0)
    live.restart(9000)
    live.wait(9200)
    assert live.beat(9300) == [] and live.wait(9300 + 1000) == [] and live.wait(9300 + 1020)


def test_saved_polls_that_stop_coming():
    live = Live()
    for at in range(0, 300, 30):
        live.capture(at, listing([Attempt(7)], T0 + at), stamp=captured(T0 + at)[9:].strip())
    for at in range(300, 1900, 300):
        live.beat(at)
    assert story(live.alerts) == [("fired", "source_failing", 900 + 120)]


@pytest.mark.parametrize(
    ("change", "closes"), [("enabled = false", True), ('by = "entity"', True), ('wait = "1m"', False)]
)
def test_changing_a_rule_under_an_open_alert(change, closes):
    live = Live()
    live.nodes(0, n1=("DOWN", "fan", T0))
    live.wait(10)
    live.restart(20, f'[[rule]]\nname = "node_down"\n{change}')
    live.nodes(90, n1=None)
    assert story(live.alerts) == [("fired", "node_down", 0), ("resolved", "node_down", 20 if closes else 90)]
    assert "fan" in live.alerts[1]["summary"]


@pytest.fixture(scope="module")
def bad_day():
    """Two storms, a black hole, and a node that goes down twice."""
    live = Live()
    jobs = [failed(n, T0 + 60 + 4 * n + 3000 * (n > 40), node=f"n{n}") for n in range(1, 80)]
    jobs += [failed(100 + n, T0 + 900 + 50 * n, f"u{n}", "hole") for n in range(4)]
    for at in range(0, 5400, 30):
        live.capture(at, listing(jobs, T0 + at))
        live.nodes(at, n1=("DOWN", "fan", T0 + at // 600 * 600) if at // 600 in (1, 3) else None)
    expected = [("mass_failure", 100), ("node_down", 600), ("black_hole_node", 1000), ("node_down", 1800)]
    assert [each[1:] for each in story(live.alerts) if each[0] == "fired"] == [*expected, ("mass_failure", 3260)]
    assert len(live.alerts) == 10
    return live


@settings(max_examples=10)
@given(st.integers())
def test_repeats_restarts_and_lagging_partitions_change_no_incident(bad_day, seed):
    chance, live = random.Random(seed), Live()
    partitions, given_up_to = [[], [], []], [0, 0, 0]
    for at, events in bad_day.events:
        for event in events:
            partitions[sum(event["entity"].encode()) % 3].append(event)
        for number in chance.sample(range(3), 3):
            if chance.random() < 0.5 or at % 120 == 0:
                again = chance.randrange(60) * (chance.random() < 0.2)
                for event in partitions[number][max(given_up_to[number] - again, 0) :]:
                    live.engine.feed(event)
                given_up_to[number] = len(partitions[number])
        if given_up_to == [len(each) for each in partitions]:
            live.wait(at)
            if chance.random() < 0.05:
                live.restart(at)
    live.wait(9000)

    def outline(alerts):
        ends = [
            (each["rule"], each["occurred_at"], each["count"]) for each in alerts if each["type"] == "alert.resolved"
        ]
        return len(alerts), sorted(ends)

    assert outline(live.alerts) == outline(bad_day.alerts)


def test_state_does_not_grow_with_history(monkeypatch):
    monkeypatch.setattr(engines, "SEEN", 100)
    live, sizes = Live(), []
    for day in range(6):
        for hour in range(0, 24, 2):
            at = day * DAY + hour * 3600
            jobs = [failed(at + n + 1, T0 + at, f"u{at}", f"n{at}") for n in range(12)]
            live.capture(at, listing(jobs, T0 + at), scope="partial")
        sizes.append(len(live.engine.save()))
    assert len(live.alerts) > 100 and sizes[-1] < 1.2 * sizes[1]


def test_too_many_subjects_close_the_oldest(monkeypatch):
    monkeypatch.setattr(engines, "WATCHES", 20)
    live = Live()
    for count in range(50):
        live.nodes(10 * count, **{f"n{number}": ("DOWN", "fan", T0 + 10 * number) for number in range(count + 1)})
    live.wait(600)
    assert len(live.engine.open_counts()) == 20 and len(live.alerts) == 50 + 30


def test_any_formats_events_can_be_shown_and_stored():
    everything = ""
    for kind, fields in RULE_TYPES.items():
        shown = [f"{{{name}:all}}" for name in fields]
        for name, half in ((kind, shown[::2]), (f"{kind}.rest", shown[1::2])):  # a message's length is limited
            everything += f'[[rule]]\nname = "{name}"\nmatch.type = "{kind}"\nmessage = "{"".join(half)}"\n'
    engine, types = Engine(rules_of(everything)), set()
    inputs = [
        path.read_bytes() for path in sorted((ROOT / "tests" / "fixtures").glob("*/*")) if ".events" not in path.name
    ]
    for data in [*inputs, b"#define MAX_MNODE 99999999999999999999999\n#define MAX_MTASK 1\n"]:
        for event in Processor().handle(Capture(kind="snapshot", tz="UTC", captured_at=T0, data=data)):
            engine.feed(event)
            types.add(event["type"])
    engine.advance(T0, last=True)
    assert len(types) > 10 and types <= {codec.decode(codec.encode(alert))["rule"] for alert in engine.take_alerts()}
    assert Engine([], engine.save()).open_counts() == engine.open_counts() != {}


def test_newer_state_is_refused():
    with pytest.raises(JobtideError, match="upgrade"):
        Engine([], State(version=99).pack())


@pytest.mark.parametrize(("recovers_at", "renewed"), [(420, False), (2000, True)])
def test_an_alert_does_not_go_on_naming_only_what_is_well_again(recovers_at, renewed):
    live = Live()
    for at in range(0, 900, 30):
        for source, (since, until) in {"first": (30, 360), "second": (150, recovers_at)}.items():
            kind = "failed" if since <= at < until else "snapshot"
            live.capture(at, listing([Attempt(7)], T0 + at), source, kind, note="no answer")
        if at == 390:
            live.restart(at)
    told = [(alert["type"][6:], alert["subject"]) for alert in live.alerts]
    assert told == [("fired", "first"), ("resolved", "first"), *[("fired", "second")] * renewed]
    assert not renewed or live.alerts[-1]["summary"] == "source second returns no data: no answer"
