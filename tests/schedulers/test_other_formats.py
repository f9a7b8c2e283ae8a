"""What holds for every format of a scheduler's output, other than Slurm's and the catalog's."""

import gzip
import random
import time

import pytest

from jobtide.core.processor import Processor
from jobtide.kafka import codec
from jobtide.schedulers.registry import FORMATS
from jobtide_connectors.capture import Capture
from tests.support.kit import RECORDINGS, ROOT
from tests.support.maqao import report

NAMES = [
    name
    for name, fmt in FORMATS.items()
    if fmt.scheduler not in ("slurm", "telemetry") and name not in ("catalog-json", "catalog-text")
]
INPUTS = [
    path for name in NAMES for path in sorted((ROOT / "tests" / "fixtures" / name).iterdir()) if path.suffix != ".jsonl"
]
RECORDED = [RECORDINGS / "maui" / f"{name}.txt.gz" for name in ("showq-polls", "stats", "maui-log-job-lines")]
RECORDED += [RECORDINGS / "workqueue" / f"{name}-transactions.log.gz" for name in ("wq", "vine")]
DEBRIS = [
    b"9" * 30,
    b"-1",
    b"\n",
    b"\t",
    b";",
    b'"',
    b"=",
    b"[",
    b"\xff",
    b"\xd9\xa3",
    b"\xc2\xb2",
    b"1e999",
    b"0",
    b"\r",
    b" ",
]


def name_of(path):
    return f"{path.parent.name}/{path.name}"


def events_of(*pieces):
    processor, capture = Processor(), Capture(kind="bytes", source="s", stream="f", tz="UTC", captured_at=1_800_000_000)
    events, line = [], 1
    for piece in pieces:
        events += processor.handle(capture.replace(data=piece, line=line))
        processor, line = Processor(processor.save()), line + piece.count(b"\n")
    return events + processor.handle(capture.replace(kind="end"))


WITH_EVENTS = [path for path in INPUTS + RECORDED if path.parent.name != "qconf-sc"]  # that only completes other input


@pytest.mark.parametrize("path", WITH_EVENTS, ids=name_of)
def test_events_do_not_depend_on_where_the_stream_is_cut(path):
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    size = max(len(data) // 150, 7)
    assert events_of(*(data[at : at + size] for at in range(0, len(data), size))) == events_of(data) != []


@pytest.mark.parametrize("path", INPUTS, ids=name_of)
def test_files_as_people_save_them(path):
    data = path.read_bytes()
    for saved in (b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"), b"From the cluster\n\n" + data + b"\n\n"):
        assert [(event["type"], event["summary"].rpartition(": ")[2]) for event in events_of(saved)] == [
            (event["type"], event["summary"].rpartition(": ")[2]) for event in events_of(data)
        ]


@pytest.mark.parametrize("path", INPUTS, ids=name_of)
def test_joined_files_may_each_begin_with_a_byte_order_mark(path):
    data = path.read_bytes().rstrip(b"\n") + b"\n"
    marked, plain = (events_of(each * 2) for each in (b"\xef\xbb\xbf" + data, data))
    assert [(event["type"], event["entity"]) for event in marked] == [
        (event["type"], event["entity"]) for event in plain
    ]


@pytest.mark.parametrize("path", INPUTS, ids=name_of)
def test_damage_gives_rejections_or_valid_events(path):
    chance, data = random.Random(1), path.read_bytes()
    for _ in range(150):
        at = chance.randrange(len(data))
        damaged = data[:at] + chance.choice(DEBRIS) + data[at + chance.choice((0, 1, 9, 80, len(data))) :]
        for event in events_of(damaged):
            assert codec.decode(codec.encode(event))["event_id"] == event["event_id"], damaged


@pytest.mark.parametrize("filler", [b" ", b"\n", b"1", b"a", b"1 ", b"a=", b"[", b"<b>", b"ID ", b"\\ ", b"a\n"])
def test_long_runs_of_one_thing_do_not_hang(filler):
    for path in INPUTS:
        data, began = path.read_bytes(), time.process_time()
        events_of(data[: len(data) * 2 // 3] + filler * 60_000 + data[len(data) * 2 // 3 :])
        assert time.process_time() - began < 3, path


def test_ingest_the_embedded_pipeline_and_kafka_give_the_same_events(new_site, kafka):
    ingested, embedded, on_kafka = new_site(), new_site(), new_site()
    inputs = {name_of(path): path for path in WITH_EVENTS if path.parent.name != "maqao-vars"}
    inputs["report"] = report(ingested) / "maqao_2026"
    config = ""
    for name, path in inputs.items():
        cluster = name.replace("/", "-")
        ingested.ingest(path, options=("--tz", "UTC", "--cluster", cluster, "--force"))
        pattern = path / "**" / "*.[ch][st][vm]*" if path.is_dir() else path
        config += f'[[source]]\nname = "{cluster}"\ncluster = "{cluster}"\ntail = "{pattern}"\ntz = "UTC"\n'
    embedded.configure(config).run_until_idle()
    on_kafka.configure(config, kafka).run_until_idle()
    # Which file of a report is read first decides what its later files add. Only `run` raises alerts.
    query = "SELECT cluster, type, event_id FROM events WHERE type !~ 'profile.updated|alert.*' ORDER BY ALL"
    assert ingested.values(query) == embedded.values(query) == on_kafka.values(query)
    assert len({cluster for cluster, *_ in ingested.values(query)}) == len(inputs)
    threads = "SELECT p.started_at, t.* FROM profile_threads t JOIN profiles p USING (profile_key) ORDER BY ALL"
    assert ingested.sql(threads) == embedded.sql(threads) == on_kafka.sql(threads)
