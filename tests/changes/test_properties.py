"""For any history, poll spacing, chunking, restart point and order of sources."""

import gzip
import re
import tempfile
from collections import Counter
from pathlib import Path
from unittest.mock import patch
from zoneinfo import ZoneInfo

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from jobtide.changes.jobs import Jobs
from jobtide.core.cluster import Ports
from jobtide.core.processor import Processor
from jobtide.lake.layout import Lake
from jobtide.lake.reader import Reader
from jobtide.lake.writer import LakeWriter
from jobtide.model.states import FINAL
from jobtide.parsing.clock import Clock
from jobtide.schedulers.slurm import job_text
from jobtide_connectors.capture import Capture
from tests.long_runs import fuzz
from tests.support import simulation
from tests.support.simulation import T0

RANDOMS = st.randoms(use_true_random=True)


def voices(attempts, random):
    last, spacing = max(attempt.end for attempt in attempts), random.choice([7, 30, 150])
    moments = [T0]
    while moments[-1] < last + 400:
        moments.append(moments[-1] + random.randint(1, 2 * spacing))
    age = random.choice([10, 300])
    return {
        "text": "".join(simulation.poll(attempts, at, min_job_age=age) for at in moments),
        "json": "".join(simulation.json_poll(attempts, at + 3, age) for at in moments[::3]),
        "table": "".join(
            simulation.captured(at + 5) + simulation.queue_table(attempts, at + 5, age) for at in moments[::2]
        ),
        "log": simulation.controller_log(attempts),
        "jobcomp": simulation.jobcomp(attempts),
        "sacct": simulation.sacct(attempts),
    }


def chunks(name, text, random=None):
    data = text.encode()
    cuts = sorted(random.randrange(len(data)) for _ in range(random.randint(0, 25))) if random else []
    template = Capture(kind="bytes", source=name, stream=name, tz="UTC", captured_at=T0 + 9999, read_at=T0 + 9999)
    for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True):
        yield template.replace(data=data[start:end], line=data.count(b"\n", 0, start) + 1)
        if random and random.random() < 0.2:
            yield template.replace(kind="idle")
    yield template.replace(kind="end")


def interleaved(streams, random):
    streams = [list(stream) for stream in streams]
    while streams := [stream for stream in streams if stream]:
        yield random.choice(streams).pop(0)


class Events(list):
    rows = ()


def process(captures, restarts=()):
    events, checkpoints = Events(), []
    events.rows = []
    processor = Processor(ports=(ports := Ports(take_row=events.rows.append)))
    for place, capture in enumerate(captures):
        if restarts and (place % 3 == 0 or place in restarts):
            data, is_whole = processor.checkpoint()
            checkpoints = [data] if is_whole else [*checkpoints, data]
        processor = Processor(*checkpoints, ports=ports) if place in restarts else processor
        events += processor.handle(capture)
    return events


def views(events):
    with tempfile.TemporaryDirectory() as folder:
        with LakeWriter(Lake(Path(folder))) as writer:
            writer.add_events(events)
            writer.add_rows(events.rows)
            writer.commit()
        reader = Reader(Lake(Path(folder)))
        return [reader.fetch(f"FROM {view} ORDER BY ALL") for view in ("jobs", "gpu_allocations")]


def of(events, *kinds):
    return [event for event in events if event["type"] in kinds]


@given(RANDOMS)
@settings(max_examples=40)
def test_any_interleaving_converges_on_the_truth(random):
    attempts = simulation.history(random, random.randint(1, 8))
    texts = voices(attempts, random)
    in_turn = process(capture for name, text in texts.items() for capture in chunks(name, text))
    mixed = process(
        interleaved([chunks(name, text, random) for name, text in texts.items()], random), {random.randrange(60)}
    )
    assert not of(mixed, "source.rejected")
    jobs, gpus = views(mixed)
    assert [jobs, gpus] == views(in_turn)
    found = {(int(job["job_id"]), job["attempt"], job["state"], job["run_seconds"]) for job in jobs}
    assert found == {(a.job_id, a.restarts, a.outcome, a.start and a.end - a.start) for a in attempts}
    assert round(sum(gpu["gpu_hours"] for gpu in gpus) * 3600) == sum(
        a.gpu_count * (a.end - a.start) for a in attempts if a.start
    )


@given(RANDOMS)
@settings(max_examples=100)
def test_releases_match_allocations_and_an_attempt_ends_once(random):
    attempts = simulation.history(random, random.randint(1, 8))
    texts = random.sample(sorted(voices(attempts, random).items()), random.randint(1, 5))
    events = process(interleaved([chunks(name, text, random) for name, text in texts], random))
    assert len({event["event_id"] for event in events}) == len(events)
    held = Counter()
    for event in of(events, "gres.allocated", "gres.released"):
        held[event["run_key"]] += event["quantity"] * (1 if event["type"] == "gres.allocated" else -1)
        assert held[event["run_key"]] >= 0
    changes = of(events, "job.seen", "job.state_changed", "job.vanished")
    assert not set(held.values()) - {0} or {name for name, _ in texts} <= {"text", "json", "log"}
    stated = Counter(e["job_id"] for e in changes if e["to_state"] in FINAL and not e["inferred"])
    assert all(count <= sum(a.job_id == int(job_id) for a in attempts) for job_id, count in stated.items())
    assert len(of(events, "job.seen")) <= len(attempts)


@given(RANDOMS, st.sampled_from(["text", "json", "log", "jobcomp", "sacct"]))
@settings(max_examples=100)
def test_chunks_and_restarts_change_no_event(random, name):
    text = voices(simulation.history(random, random.randint(1, 8)), random)[name]
    pieces = [capture for capture in chunks(name, text, random) if capture.kind != "idle"]
    assert process(pieces, {random.randrange(len(pieces)) for _ in range(3)}) == process(chunks(name, text))


# All of the layout that is masked, but too little for the parser to refuse.
IMITATION = "a\n   UserId=\n   Priority={} Nice=\n   JobState=RUNNING \n   Requeue=\n   RunTime=1\n   SubmitTime=1"
NAMES = st.sampled_from(
    [
        "a Priority={} Nice=0",
        "a\n   Priority={}",
        "a\n   UserId=x(1) GroupId=x(1) MCS_label=N/A\n   Priority={} Nice=0 Account=a QOS=b",
        "a UserId=x(1) GroupId=x(1) MCS_label=N/A Priority={} Nice=0",
        "RunTime=00:00:0{} LastSchedEval=1",
        "a\n   RunTime=00:00:0{} TimeLimit=1\n   SubmitTime=1",
        "SchedNodeList=n{}",
        IMITATION,
        "a UserId=x GroupId=x MCS_label=x Priority={} Nice=0 Account=a QOS=b JobState=RUNNING Reason=a Dependency=a"
        " Requeue=1 a b c d RunTime=1 a b SubmitTime=1",
    ]
)


@given(RANDOMS, NAMES, st.booleans())
@settings(max_examples=100)
def test_skipping_unchanged_records_changes_no_event(random, name, one_line):
    attempts, polls = simulation.history(random, random.randint(1, 6)), []
    for at in range(T0, T0 + 2200, random.choice([20, 70])):
        edit = {"name": name.format(random.randrange(9)), "comment": name.format(random.randrange(9)), "limit": 3600}
        edit |= {"reason": random.choice(["Resources", "JobHeldUser"]), "partition": "long", "account": "bio"}
        setattr(random.choice(attempts), *random.choice(sorted(edit.items())))
        listed = [attempt for attempt in attempts if random.random() > 0.05]
        late = random.randrange(4) * (random.random() < 0.1)
        polls.insert(len(polls) - late, simulation.poll(listed, at, min_job_age=30))
    text = "".join(polls).replace("\n   ", " " if one_line else "\n   ")
    with patch.object(job_text, "read_job", wraps=job_text.read_job) as parsed:
        fast = process(chunks("text", text))
        skipping = parsed.call_count
        with patch.object(Jobs, "listed", lambda *args, listed=Jobs.listed: dict.fromkeys(listed(*args), 0)):
            full = process(chunks("text", text))
    assert [event for event in fast if event["type"] != "source.rejected"] == [
        e for e in full if e["type"] != "source.rejected"
    ]
    assert skipping <= parsed.call_count - skipping


@given(RANDOMS)
@settings(max_examples=50)
def test_skipping_unchanged_rows_of_the_table_changes_no_event(random):
    attempts, tables = simulation.history(random, random.randint(1, 6)), []
    edits = {"name": "a\x1f1\x1f2\x1fPENDING\x1f", "limit": 3600, "reason": "Dependency", "account": "bio"}
    for at in range(T0, T0 + 2200, random.choice([20, 70])):
        setattr(random.choice(attempts), *random.choice(sorted(edits.items())))
        listed = [attempt for attempt in attempts if random.random() > 0.05]
        late = random.randrange(4) * (random.random() < 0.1)
        tables.insert(len(tables) - late, simulation.captured(at) + simulation.queue_table(listed, at, 30))
    fast = process(chunks("table", "".join(tables)))
    with patch.object(Jobs, "listed", lambda *args, listed=Jobs.listed: dict.fromkeys(listed(*args), 0)):
        assert fast == process(chunks("table", "".join(tables)))


def test_a_job_is_listed_twice_also_where_one_of_its_records_is_skipped():
    waiting, forged = simulation.Attempt(1), simulation.Attempt(1, T0, T0 + 1)
    events = process(chunks("text", simulation.poll([waiting], T0 + 10) + simulation.poll([forged, waiting], T0 + 20)))
    assert [event["to_state"] for event in events if event["type"].startswith("job.")] == ["PENDING"]
    assert ["listed twice" in event["reason"] for event in of(events, "source.rejected")] == [True]


def test_a_usage_page_is_no_queue_even_if_its_jobs_name_looks_like_a_second_record():
    job = simulation.Attempt(1, T0, T0 + 1, name="x\nJobId=5 JobName=y")
    pages = [f"{simulation.captured(T0 + at)}MaxRSS={at}K\n{job.record(T0 + at)}" for at in (20, 30)]
    events = process(chunks("text", simulation.poll([job, simulation.Attempt(2)], T0 + 10) + "".join(pages)))
    assert [event["max_rss_bytes"] for event in of(events, "job.usage", "job.vanished")] == [20 << 10, 30 << 10]


@given(st.integers(10**8, 4 * 10**9), st.sampled_from(["UTC", "Europe/Paris", "Australia/Lord_Howe", "Asia/Kathmandu"]))
@example(1761440400, "Europe/Paris")  # the repeated hour
def test_a_printed_time_is_read_as_the_moment_that_it_was(at, zone):
    text = simulation.iso(at, ZoneInfo(zone))
    readings = Clock(zone, "UTC").readings(text)
    assert at in readings
    assert {simulation.iso(each, ZoneInfo(zone)) for each in readings} == {text}


def test_a_change_in_a_name_that_imitates_the_layout_is_not_masked():
    names = [IMITATION.format(number) for number in (1, 2)]
    ended = [simulation.Attempt(1, T0, T0 + 1, T0 + 2, name=name) for name in names]
    text = simulation.poll(ended[:1], T0 + 10) + simulation.poll(ended[1:], T0 + 20)
    assert [event["name"] for event in of(process(chunks("text", text)), "job.seen", "job.updated")] == names


@pytest.mark.parametrize("separator", ["\n   ", " "], ids=["lines", "one line"])
def test_records_in_which_only_clocks_tick_are_not_parsed_again(separator):
    text = simulation.polls([simulation.Attempt(1), simulation.Attempt(2, T0, T0 + 1)], 10, 40, 70, 100)
    with patch.object(job_text, "read_job", wraps=job_text.read_job) as parsed:
        process(chunks("text", text.replace("\n   ", separator)))
    assert parsed.call_count == 2


@pytest.mark.parametrize("path", sorted(fuzz.FINDINGS.glob("*.gz")), ids=lambda path: path.name)
def test_what_fuzzing_has_found(path):
    """It raises if the fault is back, also if that was a hang."""
    fuzz.exercise(path.name.partition(".")[0], gzip.decompress(path.read_bytes()))


def test_the_fuzzers_bound_stops_a_pattern_that_backtracks():
    with pytest.raises(fuzz.Hang), fuzz.bounded(lambda: 100):
        re.match("(a+)+$", "a" * 60 + "b")
