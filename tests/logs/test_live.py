"""Nodes' logs on their way through a real rsyslog, a real broker and a running pipeline."""

import json
import socket
import subprocess
import time

import pytest
from aiokafka.admin import NewTopic

from jobtide_connectors.spool import Spool
from scripts.kafka import free_port
from tests.kafka.test_kafka import installed
from tests.support import slurm_lab
from tests.support.kafka import records, using
from tests.support.kit import jobtide, wait_for
from tests.support.node_logs import FAULTS, gpu_list, line, oom, xid
from tests.support.simulation import T0, Attempt, controller_log, sacct

REACHED = f"SELECT coalesce(max(epoch(logged_at)) - {T0}, 0) FROM log_lines"
COUNT = "SELECT count(*) FROM log_lines"


class Rsyslog:
    """A site's collector. It takes lines over TCP, and writes them to a file and to a topic."""

    def __init__(self, site, broker):
        self.port, self.topic, self.file = free_port(), f"{broker.prefix}-syslog", site.folder / "collected.log"
        self.file.touch()  # rsyslog makes it only when it writes the first line
        settings = site.write(
            "rsyslog.conf",
            f'global(workDirectory="{site.folder}")\nmodule(load="imtcp")\nmodule(load="omkafka")\n'
            f'input(type="imtcp" address="127.0.0.1" port="{self.port}" ruleset="nodes")\nruleset(name="nodes") {{\n'
            f'action(type="omfile" file="{self.file}")\n'
            f'action(type="omkafka" broker=["{broker.bootstrap}"] topic="{self.topic}")\n}}\n',
        )
        using(broker.admin, lambda admin: admin.create_topics([NewTopic(self.topic, 1, 1)]))
        site.processes.append(subprocess.Popen([installed("rsyslogd"), "-n", "-f", settings, "-i", "NONE"]))
        wait_for(self._listens)

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def send(self, lines, priority=4):
        with socket.create_connection(("127.0.0.1", self.port)) as connection:
            connection.sendall("".join(f"<{priority}>{each}" for each in lines.splitlines(keepends=True)).encode())


def now():
    return time.time() - T0


def test_rsyslogs_file_and_its_topic_together_give_each_line_and_page_once(site, kafka, broker, webhook):
    rsyslog = Rsyslog(site, broker)
    sources = (
        f'[[source]]\nname = "file"\ntail = "{rsyslog.file}"\n[[source]]\nname = "topic"\ntopic = "{rsyslog.topic}"\n'
    )
    site.configure(sources + webhook.route, kafka)
    rsyslog.send(
        line(now(), xid(79)) * 200 + oom(now(), "/slurm/uid_7001/job_7", "cpu01") + line(now(), "x", tag="cron")
    )
    wait_for(lambda: len(records(broker, rsyslog.topic)) == rsyslog.file.read_text().count("\n") == 206)
    for _ in range(2):
        site.run_until_idle()
        assert site.values(COUNT) == [(205,)]
        assert site.values(FAULTS) == [
            ("gpu01", "xid", "79", "hardware", 200),
            ("cpu01", "oom_kill", "cgroup", "user", 1),
        ]
    assert [(body["rule"], body["subject"]) for body in webhook.bodies] == [("hardware_fault", "gpu01")]


def test_an_import_on_kafka_gets_pseudonyms_and_can_be_undone(site, kafka):
    site.write("key", "secret")
    site.configure('pseudonym_key_file = "key"', kafka)
    job = Attempt(7, T0, T0, T0 + 20, "OUT_OF_MEMORY")
    site.ingest(
        oom(10, "/slurm/uid_7001/job_7", "cpu01"), sacct([job]), options=("--tz", "UTC", "--config", site.config)
    )
    site.run_until_idle()
    assert site.values("SELECT job_id, link, is_fatal FROM job_faults") == [("7", "cgroup", True)]
    assert site.values(COUNT) == [(5,)] and not site.values("FROM log_lines WHERE contains(message, '7001')")
    [record] = json.loads(jobtide("imports", "--config", site.config, "-o", "json").out)
    process = site.start()
    assert jobtide("undo", record["id"], "--yes", "--config", site.config).status == 0
    site.stop(process)
    assert site.values(COUNT) == [(0,)] and not site.values(FAULTS)


def test_a_storm_that_fills_its_spool_holds_up_no_event(site):
    """No role takes the storm's lines away, so its source has to wait. The other source must not."""
    sources = "".join(f'[[source]]\nname = "{name}"\ntail = "{name}"\ntz = "UTC"\n' for name in ("storm", "controller"))
    site.configure(f'spool_size = "1MiB"\n{sources}')
    site.write(
        "storm",
        "".join(
            line(number / 1000, f"eth0: dropped {number * 0x9E3779B97F4A7C15 % 2**64:x}") for number in range(300_000)
        ),
    )
    process = site.start("--role", "connect")
    wait_for(lambda: (spool := site.lake / "state/log_spool.sqlite").exists() and spool.stat().st_size > 1 << 20)
    site.write("controller", controller_log([Attempt(1, T0, T0 + 5, T0 + 9)]))
    wait_for(
        lambda: b"JobId=1" in b"".join(each.value for _, each in Spool(site.lake / "state/spool.sqlite", 1).peek())
    )
    site.stop(process)
    site.run_until_idle()
    assert site.values(COUNT) == [(300_000,)] and site.values("SELECT state FROM jobs") == [("COMPLETED",)]


def test_kills_lose_and_repeat_no_line(site):
    site.configure('flush = "0.2s"\n[[source]]\nname = "logs"\ntail = "messages"\nevery = "20ms"')
    log = site.write("messages", "")
    for turn in range(3):
        process, written = site.start(), 0
        with log.open("a") as file:
            while turn * 100_000 >= site.values(REACHED)[0][0]:
                file.write(line(turn * 100_000 + (written := written + 1), xid(13)) * 3)
                file.flush()
        process.kill()
        process.wait()
    site.run_until_idle()
    lines = log.read_text().count("\n")
    assert site.values(COUNT) == [(lines,)] and site.values("SELECT count(*), sum(lines) FROM faults") == [(3, lines)]


@pytest.mark.long
def test_a_real_job_is_tied_to_a_fault_that_rsyslog_forwards(broker, webhook):
    with slurm_lab.running("24.11") as lab:
        site, rsyslog = lab.site, Rsyslog(lab.site, broker)
        slurm = 'flush = "1s"\n[[source]]\nname = "slurm"\npreset = "slurm"\nevery = "2s"\n'
        logs = f'[[source]]\nname = "logs"\ntopic = "{rsyslog.topic}"\n'
        site.configure(
            slurm + logs + webhook.route, f'[kafka]\nbootstrap = "{broker.bootstrap}"\nprefix = "{broker.prefix}"'
        )
        site.ingest(gpu_list(), options=("--config", site.config))
        process, flag = site.start(env=lab.env), lab.folder / "home" / "fail"
        script = f"until [ -e {flag} ]; do sleep 1; done; exit $((SLURM_JOB_GPUS == 1))"
        jobs = [lab.submit(user, script, "-pgpu", "-wgpu01", "--gres=gpu:1") for user in ("ana", "bo")]
        held = "SELECT job_id FROM gpu_allocations WHERE gpu_index IS NOT NULL ORDER BY gpu_index"
        wait_for(lambda: len(site.values(held)) == 2, 120)
        rsyslog.send(line(now(), xid(79, gpu=1)) * 20)
        flag.touch()
        lab.settle()
        [failed] = [job for job in jobs if lab("sacct", "-XPn", "-j", job, "-o", "State") == "FAILED"]
        wait_for(lambda: site.values("SELECT job_id, link, is_fatal FROM job_faults") == [(failed, "gpu", True)], 120)
        [page] = wait_for(lambda: [body for body in webhook.bodies if body["rule"] == "hardware_fault"])
        assert f"GPU 1 of gpu01 fell off the bus (Xid 79, hardware); jobs: {failed}." in page["summary"]
        assert jobtide("logs", "--job", failed, "--lake", site.lake).out.count("Xid") == 20
        site.stop(process)
        site.ingest(rsyslog.file, options=("--config", site.config))
        site.run_until_idle(env=lab.env)
        assert site.values(COUNT) == [(20,)]
