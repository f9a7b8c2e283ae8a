"""A damaged line costs only itself."""

import random

import pytest

from jobtide.config.settings import Config
from jobtide.core.processor import Processor
from jobtide.core.snapshots import snapshot_of
from jobtide.logs.formats import for_core
from jobtide.logs.reader import LogReader, Memory
from jobtide_connectors.capture import Capture
from tests.logs.test_faults import KINDS
from tests.logs.test_lines import ENVELOPES, text_of
from tests.long_runs.fuzz import check, mutate
from tests.support.node_logs import line, oom
from tests.support.simulation import T0

CORPUS = [text_of(each).encode() for each in (*ENVELOPES.values(), *(line(5, text) for text in KINDS))]
CORPUS += [oom(5, "/slurm/uid_7001/job_7").encode()]
SOUND = [line(5, f"nfs: server {name} not responding", "sound").encode() for name in ("first", "last")]


@pytest.mark.parametrize("seed", range(4))
def test_the_lines_around_damaged_ones_keep_their_faults(seed):
    pick, catalogue = random.Random(seed), Config().catalogue
    for _ in range(15):
        damaged = [mutate(pick.choice(CORPUS), CORPUS, pick)[:50_000] + b"\n" for _ in range(60)]
        data = b"".join([SOUND[0], *damaged, SOUND[1]])
        capture = Capture(kind="snapshot", data=data, tz="Europe/Paris", node="n", captured_at=T0, read_at=T0)
        harvest = LogReader(catalogue, Memory()).read(capture, snapshot_of(capture, {}))
        check(events := Processor().handle(for_core(harvest.findings, capture)))
        assert harvest.lines["node"].to_pylist().count("sound") == 2
        assert [event["code"] for event in events if event.get("node") == "sound"] == ["first", "last"]
        assert not [event for event in events if event["type"] == "source.rejected"]
