"""One wild time, ahead or behind, is reported and changes nothing else."""

import json
import random
import time

import pytest

from jobtide.core.processor import Processor
from jobtide_connectors import clock
from jobtide_connectors.capture import Capture
from jobtide_connectors.wire import Sender, pack
from tests.support import simulation
from tests.support.faults import node_listing
from tests.support.kit import Site, jobtide
from tests.support.simulation import T0, captured

YEAR = 365 * 86400
JOBS = simulation.history(random.Random(7), 60)
TIMES = range(T0, T0 + 1200, 30)
WILD = TIMES[9]


def polls(shift=0):
    return [
        simulation.poll(JOBS, at, min_job_age=50).replace(captured(at), captured(at + shift * (at == WILD)))
        for at in TIMES
    ]


def rows(site):
    tables = (site.sql(f"FROM {family}_events ORDER BY event_id") for family in ("job", "gres"))
    return [row | {"source": None} for table in tables for row in table]


def reports(site):
    return site.values("SELECT type, epoch(occurred_at)::BIGINT FROM source_events")


@pytest.fixture(scope="module")
def calm(tmp_path_factory):
    (site := Site(tmp_path_factory.mktemp("calm"))).ingest("".join(polls()))
    return rows(site)


@pytest.mark.parametrize("shift", [120, 840, 3600, YEAR, 90 * YEAR, -840, -YEAR])
@pytest.mark.parametrize("way", ["one file", "a file each", "ingest"])
def test_one_saved_poll_with_a_wild_time(site, calm, way, shift):
    if way == "ingest":
        site.ingest(*polls(shift), status=1)
    else:
        for number, text in enumerate(polls(shift) if way == "a file each" else ["".join(polls(shift))]):
            site.write(f"polls/{number:03}.txt", text)
        site.configure('[[source]]\nname = "polls"\ntail = "polls/*"\n').run_until_idle(status=1)
    assert rows(site) == calm
    assert reports(site) == [("source.rejected", WILD)]
    assert jobtide("replay", (copy := Site(site.folder / "copy")).lake, "--lake", site.lake).status == 0
    assert rows(copy) == calm


def test_saved_polls_that_are_only_out_of_order(site, tmp_path):
    times = [*TIMES[:9], T0 + 86400, *TIMES[9:20], T0 - 86400, *TIMES[20:]]
    jobs = [*JOBS, *simulation.history(random.Random(1), 5, first=900, start=T0 + 85000)]
    jobs += [simulation.Attempt(999, T0 + 86000), simulation.Attempt(9, T0 - 90000, T0 - 90000, T0 - 80000)]
    site.ingest("".join(simulation.poll(jobs, at, min_job_age=50) for at in times))
    (ordered := Site(tmp_path / "ordered")).ingest(
        "".join(simulation.poll(jobs, at, min_job_age=50) for at in sorted(times))
    )
    assert rows(site) == rows(ordered)


def test_a_saved_poll_that_is_a_little_out_of_order_keeps_its_time(site, calm):
    texts = polls()
    texts.insert(6, texts.pop(9))
    site.ingest("".join(texts))
    assert (rows(site), reports(site)) == (calm, [])


@pytest.mark.parametrize("shift", [840, -840, 86400])
def test_a_wild_poll_of_nodes_hides_no_outage(site, shift):
    states = ((at, ("DOWN", "fan", WILD + 60) if WILD + 60 <= at < WILD + 300 else None) for at in TIMES)
    site.ingest("".join(captured(at + shift * (at == WILD)) + node_listing(g1=state) for at, state in states), status=1)
    changes = site.values("SELECT to_state, epoch(observed_at) FROM node_events ORDER BY 2")
    assert (changes, reports(site)) == (
        [("UP", T0), ("DOWN", WILD + 60), ("UP", WILD + 300)],
        [("source.rejected", WILD)],
    )


def test_a_last_poll_from_the_future_is_refused(site):
    result = site.ingest("".join(polls()[:5]) + polls(90 * YEAR)[9], status=1)
    assert "is in the future" in result.err
    assert site.values("SELECT epoch(max(observed_at))::BIGINT FROM events") == [(TIMES[4],)]


def live(times, failing=()):
    """The events of live polls, by their true and their stated times. The state is saved and loaded after each."""
    processor, sender, events = Processor(), Sender(), []
    for at, stated in times:
        data = simulation.poll(JOBS, at, min_job_age=50).removeprefix(captured(at)).encode()
        capture = Capture(kind="snapshot", source="s", tz="UTC", timed=True, more_to_come=True, data=data)
        capture = capture.replace(captured_at=stated, read_at=stated, next_at=stated + 30)
        events += processor.feed(
            sender.number(pack(capture.replace(kind="failed", data=b"") if at in failing else capture))
        )
        processor = Processor(processor.save())
    return events


@pytest.mark.parametrize("shift", [86400, -86400])
def test_one_live_poll_with_a_wild_time(shift):
    times = [at for at in TIMES if not TIMES[20] < at < TIMES[26]]
    calm = live(zip(times, times, strict=True), failing=[TIMES[15]])
    wild = live(((at, at + shift * (at == WILD)) for at in times), failing=[TIMES[15]])
    assert {"source.failed", "source.recovered", "source.gap"} < {event["type"] for event in calm}
    [report] = [event for event in wild if event["type"] == "source.rejected"]
    assert [json.dumps(event) for event in wild if event is not report] == list(map(json.dumps, calm))


def test_a_real_pause_is_believed_at_the_next_poll():
    events = live((at, at) for at in (T0, T0 + 30, T0 + 86400, T0 + 86430))
    assert [event["type"] for event in events if event["type"].startswith("source")] == ["source.gap"]


def tailed_as_written(shifts):
    """The file goes quiet after each poll. `shifts` says which are wild, and by how much."""
    processor, sender, events = Processor(), Sender(), []
    for at in TIMES:
        text = simulation.poll(JOBS, at, min_job_age=50).replace(captured(at), captured(at + shifts.get(at, 0)))
        capture = Capture(kind="bytes", source="s", stream="polls", tz="UTC", captured_at=at, read_at=at + 1)
        for each in (capture.replace(data=text.encode()), capture.replace(kind="idle", read_at=at + 3)):
            events += processor.feed(sender.number(pack(each)))
        processor = Processor(processor.save())
    return events


def times_of(events):
    return {event["event_id"]: (event["occurred_at"], event["observed_at"]) for event in events}


@pytest.mark.parametrize("shift", [120, 840, 3600, YEAR, -840, -3600, -YEAR])
def test_one_wild_poll_in_a_file_that_is_being_written(shift):
    wild = tailed_as_written({WILD: shift})
    [report] = [event for event in wild if event["type"] == "source.rejected"]
    assert times_of(event for event in wild if event is not report) == times_of(tailed_as_written({}))


@pytest.mark.parametrize("shifts", [{T0: YEAR}, dict.fromkeys(TIMES[9:12], YEAR), dict.fromkeys(TIMES[9:12], -YEAR)])
def test_a_first_poll_or_several_in_a_row_that_cannot_be_true(shifts):
    events = tailed_as_written(shifts)
    assert sum(event["type"] == "source.rejected" for event in events) == len(shifts)
    assert all(T0 <= event["observed_at"] / 1000 <= TIMES[-1] for event in events)


def test_a_poll_from_the_future_does_not_wait_for_ever():
    processor, capture = Processor(), Capture(kind="bytes", source="s", stream="polls", tz="UTC", read_at=T0)
    processor.handle(capture.replace(data=polls(YEAR)[9].encode()))
    assert processor.handle(capture.replace(kind="idle")) == []
    events = processor.handle(capture.replace(kind="tick", captured_at=T0 + 1000, read_at=T0 + 1000))
    assert [event["type"] for event in events] == ["source.heartbeat", "source.rejected"]


@pytest.mark.parametrize("step", [86400, -86400])
def test_the_machines_clock_is_believed_only_when_a_step_lasts(monkeypatch, step):
    elapsed = shift = 0
    monkeypatch.setattr(time, "time", lambda: T0 + elapsed + shift)
    now, readings = clock.Clock(lambda: elapsed), []
    for elapsed, shift in ((0, 0), (999, step), (1000, 0), (2000, step), (2001 + clock.TRIAL, step)):  # noqa: B007
        readings.append(now() - elapsed - T0)
    assert readings == [0, 0, 0, 0, step] and now.steps == [step, step]


def test_a_clock_that_is_set_just_after_boot_is_soon_believed(monkeypatch):
    elapsed = shift = 0
    monkeypatch.setattr(time, "time", lambda: T0 + elapsed + shift)
    now, readings = clock.Clock(lambda: elapsed), []
    for elapsed, shift in ((0, -YEAR), (3, 0), (7, 0)):  # noqa: B007
        readings.append(now() - elapsed - T0)
    assert readings == [-YEAR, -YEAR, 0]
