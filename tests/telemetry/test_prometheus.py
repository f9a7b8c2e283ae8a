"""The source `prometheus`, against a real server."""

import io
import json
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from random import Random
from threading import Thread

import fastavro
import pytest

from jobtide.model import samples
from jobtide.model.samples import GpuSeries
from jobtide.telemetry.unread_spans import LATEST, WIDEST, Delivered, UnreadSpans
from tests.support import gpus, slurm_lab
from tests.support.gpus import Reading, readings
from tests.support.kafka import records
from tests.support.kit import jobtide, wait_for
from tests.support.node_simulation import node_poll
from tests.support.prometheus import Exporter, victoria_metrics
from tests.support.simulation import T0
from tests.telemetry.test_formats import STORED

DAY = 86400


def source(prometheus, rest=""):
    return f'[[source]]\nname = "gpus"\nprometheus = "{prometheus.url}"\n{rest}\n'


def recent(node, count):
    now = int(time.time()) - T0
    return [reading for gpu in range(count) for reading in readings(node, gpu, now - 600, now - 30, 10 * gpu, 30)]


@pytest.mark.parametrize("on_kafka", [False, True])
def test_it_backfills_every_exporter_and_more_points_than_one_query_may_have(site, prometheus, request, on_kafka):
    found = readings("dense", 0, 0, 12_000, lambda at: at % 100, every=1) + readings("dense", 0, 40 * DAY, 40 * DAY, 1)
    prometheus.load(found[:-1])
    prometheus.load(found[-1:])
    for number, exporter in enumerate(gpus.EXPORTERS):
        prometheus.load(own := recent(f"gpu0{number}", 2), exporter)
        found += own
    prometheus.start(None, "--query.max-samples=20000")
    site.configure(source(prometheus), request.getfixturevalue("kafka") if on_kafka else "")
    for _ in range(2):
        site.run_until_idle()
        assert site.values(STORED) == found
    assert set(site.types()) <= {"source.heartbeat"}
    if on_kafka:
        broker = request.getfixturevalue("broker")
        record = next(each for each in records(broker, f"{broker.prefix}.samples.gpu") if each.key == b"default/gpu04")
        assert fastavro.schemaless_reader(io.BytesIO(record.value[10:]), samples.schema())["node"] == "gpu04"


@pytest.mark.long
def test_samples_that_reach_the_server_late_are_read(site, prometheus):
    now = int(time.time()) - T0
    prometheus.load(punctual := recent("gpu01", 1))
    prometheus.start()
    site.configure(source(prometheus)).run_until_idle()
    prometheus.stop()
    prometheus.load(late := readings("gpu02", 0, now - 3000, now - 400, 50, 100))
    prometheus.start()
    site.run_until_idle()
    assert site.values(STORED) == punctual + late


@pytest.mark.parametrize(("late", "found_within"), [(200, 900), (3600, 900), (LATEST - 60, 6 * 3600)])
def test_a_running_source_reads_each_moment_again_after_late_samples_have_come(late, found_within):
    unread, moments, spans = UnreadSpans(width=WIDEST), range(10**6, 10**6 + DAY, 1000), []
    for polls, now in enumerate(range(10**6, 10**6 + 3 * DAY, 60)):
        spans.append((now, *unread.newest(now)))
        unread.reached = now
        unread.look_back(now, polls)
        while span := unread.next_older(0):
            spans.append((now, *span))
            unread.read_back_to(span[0])
    for at in moments:
        assert any(since <= at <= until and 0 <= now - at - late <= found_within for now, since, until in spans)


def test_only_the_minutes_with_late_samples_are_sent_again():
    delivered, known = Delivered(), GpuSeries("a", 0, sampled_at=[0, 60_000], util_percent=[1, 2])
    delivered.note(delivered.news([known])[1])
    assert delivered.news([known])[0] == []
    late = GpuSeries("b", 0, sampled_at=[61_000], util_percent=[3])
    assert delivered.news([known, late])[0] == [known.part(1), late]


def test_victoria_metrics_gives_the_same_samples(site):
    found = readings("gpu01", 0, 0, 600, 7) + recent("gpu02", 2)
    with victoria_metrics(site.folder / "victoria", found) as url:
        site.configure(f'[[source]]\nname = "gpus"\nprometheus = "{url}"')
        assert "2 GPUs from dcgm-exporter" in jobtide("check", "--config", site.config).out
        for _ in range(2):
            site.run_until_idle()
            assert site.values(STORED) == found


def test_a_source_sends_the_headers_of_its_file(site):
    class Tenants(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append((self.headers["X-Scope-OrgID"], self.headers["Authorization"]))
            self.send_error(503)

    heard = []
    with HTTPServer(("127.0.0.1", 0), Tenants) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        site.configure(
            f'[[source]]\nname = "a"\nprometheus = "http://127.0.0.1:{server.server_port}"\nheaders_file = "own"'
        )
        site.write("own", "# Mimir\nX-Scope-OrgID: hpc\r\n\nAuthorization:Basic YTpi\n")
        jobtide("check", "--config", site.config)
        site.write("own", "hunter2\n")
        printed = jobtide("check", "--config", site.config).out
        server.shutdown()
    assert heard == [("hpc", "Basic YTpi")] and "is not a header" in printed and "hunter2" not in printed


def test_labels_choose_one_clusters_series(site, prometheus):
    prometheus.load(recent("a1", 1) + (chosen := recent("b1", 1)), "amd")
    prometheus.start()
    site.configure(source(prometheus, 'labels = { hostname = "b.*" }')).run_until_idle()
    assert site.values(STORED) == chosen


def test_check_names_the_gpus_without_samples(site, prometheus):
    prometheus.load(recent("gpu01", 4) + recent("gpu02", 2) + recent("stranger", 1))
    prometheus.start()
    site.write("nodes.txt", node_poll(dict.fromkeys(("gpu01", "gpu02", "gpu03")), T0))
    site.configure(source(prometheus) + '[[source]]\nname = "nodes"\ntail = "nodes.txt"')
    result = jobtide("check", "--config", site.config)
    assert "7 GPUs from dcgm-exporter" in result.out
    assert "6 of 12 GPUs have samples; these have none: gpu02 [2-3], gpu03" in result.out
    assert "match no node, which host in [[gpu_map]] mends: stranger" in result.out


def test_a_server_with_no_gpu_series_is_a_failing_source(site, prometheus):
    prometheus.start()
    site.configure(source(prometheus)).run_until_idle()
    [failed] = site.events("--type", "source.failed")
    assert "no recent series of dcgm-exporter" in failed["reason"]
    assert "no recent series" in jobtide("check", "--config", site.config).out
    assert "gap" not in jobtide("report", "gpu-hours", "--lake", site.lake).err


@pytest.mark.parametrize("seed", range(20))
def test_every_moment_is_read_through_outages_and_changes_of_width(seed):
    random, unread, now, spans = Random(seed), UnreadSpans(), 50_000, []
    for _ in range(60):
        is_regular = random.random() < 0.5 or not unread.older
        now += random.choice([60, 60, 5000, -300]) * is_regular
        span = unread.newest(now) if is_regular else unread.next_older(0)
        assert span[1] - span[0] <= WIDEST
        if random.random() < 0.3:
            unread.narrow(span)
            continue
        spans.append(span)
        unread.fit(span, random.choice([0, 10, 10**6]))
        if is_regular:
            unread.reached = now
        else:
            unread.read_back_to(span[0])
    reached = 0
    for since, until in sorted([*spans, unread.newest(now), *unread.older]):
        assert since <= reached or since >= now
        reached = max(reached, until)
    assert reached >= now


@pytest.mark.long
def test_jobs_in_slurm_through_restarts_and_a_counter_reset(prometheus):
    """Each job writes its use of each GPU to a file, from which the exporter takes it."""
    with slurm_lab.running("22.05", LAB_EPILOG_SECS="0") as lab:
        site, counter = lab.site, {"since": time.time() - 10**4}
        (board := lab.folder / "board").mkdir()
        board.chmod(0o777)

        def read():
            joules = round(200 * (time.time() - counter["since"])) + 1
            return [Reading("gpu01", gpu, 0, 80 * (board / str(gpu)).exists(), 4096, 200, joules) for gpu in range(4)]

        with Exporter(read) as exporter:
            prometheus.start(exporter.address)
            wait_for(lambda: prometheus.stored("DCGM_FI_DEV_GPU_UTIL"))
            lab.program = lab.program[4:]  # Prometheus is outside the lab's network
            lab.jobtide("init")
            config = site.config.read_text().replace('"60s"', '"1s"')
            site.configure('gpu_idle_after = "10s"\n' + config + source(prometheus, 'cluster = "lab"\nevery = "1s"'))
            assert "4 of 6 GPUs have samples; these have none: gpu02" in lab.jobtide("check", status=1)
            process = lab.start()
            until_told = f"until test -e {board}/stop; do sleep 0.2; done"
            work = f"touch {board}/$CUDA_VISIBLE_DEVICES; {until_told}"
            busy = lab.submit("ana", work, "-pgpu", "-wgpu01", "--gres=gpu:a100:1", "--mem=100M")
            idle = lab.submit("bo", until_told, "-pgpu", "-wgpu01", "--gres=gpu:t4:1", "--mem=100M")
            wait_for(lambda: site.values("FROM gpu_usage WHERE sampled_hours > 0"))
            process.kill()
            counter["since"] = time.time()
            prometheus.stop()
            process = lab.start()
            wait_for(lambda: site.values("FROM gaps WHERE source = 'gpus'"))
            prometheus.start(exporter.address)
            wait_for(lambda: site.values("FROM alert_events WHERE rule = 'gpu_idle'"), 120)
            (board / "stop").touch()
            lab.settle()
            wait_for(lambda: site.values("FROM alert_events WHERE rule = 'gpu_idle' AND type = 'alert.resolved'"), 120)
            site.stop(process)
        lab.jobtide("run", "--until-idle")
        stored = prometheus.stored("DCGM_FI_DEV_GPU_UTIL")
        in_lake = site.values("SELECT gpu_index, epoch_ms(sampled_at), util_percent FROM gpu_samples ORDER BY ALL")
        assert in_lake == sorted((int(labels["gpu"]), at, value) for labels, at, value in stored)
        [alert] = site.sql("FROM alert_events WHERE rule = 'gpu_idle' AND type = 'alert.fired'")
        assert alert["summary"].startswith(f"job {idle} of bo")
        rows = json.loads(lab.jobtide("report", "gpu-efficiency", "--by", "job", "--output", "json"))
        rows = {row["job_id"]: row for row in rows}
        for job_id, row in rows.items():
            elapsed = int(lab("sacct", "-XPn", "-j", job_id, "-o", "ElapsedRaw"))
            assert elapsed - 3 <= row["sampled_hours"] * 3600 <= elapsed + 0.01
            assert row["energy_joules"] == pytest.approx(200 * row["sampled_hours"] * 3600, rel=0.1)
        assert rows[idle]["idle_hours"] == rows[idle]["sampled_hours"]
        assert rows[busy]["idle_hours"] * 3600 < 5 and rows[busy]["mean_util_percent"] > 60
