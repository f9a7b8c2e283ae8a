"""The command and url connectors, against real processes and servers."""

import asyncio
import os
import ssl
import sys
import threading
import time
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from pathlib import Path

import pytest

from jobtide.schedulers.registry import PRESETS
from jobtide_connectors import replies
from jobtide_connectors.capture import Capture
from jobtide_connectors.command import Runner
from jobtide_connectors.errors import JobtideError
from jobtide_connectors.poll import SECRET_MARK
from jobtide_connectors.poller import Poller
from jobtide_connectors.simple_polls import CommandPoll
from jobtide_connectors.spool import Spool
from jobtide_connectors.window import OVERLAP, SLICE, Window
from jobtide_connectors.wire import unpack
from tests.support.kit import ROOT, jobtide, wait_for
from tests.support.simulation import T0, Attempt, captured, listing, polls

QUEUE = listing([Attempt(1, T0, T0 + 5)], T0 + 10)


def poller(folder, *command, every=1, timeout=5, limit=1 << 30):
    spool, run = Spool(folder / "spool", limit), Runner({}, folder, timeout, ["Too wide"])
    return Poller(Capture(kind="tick"), spool, CommandPoll(run, command), every), spool


def step(connector):
    return asyncio.run(connector.step(last=False))


def test_arguments_reach_the_program_with_no_shell(tmp_path):
    connector, spool = poller(tmp_path, "echo", "$HOME; touch x", "*")
    step(connector)
    assert unpack(spool.peek()[0][1]).data == b"$HOME; touch x *\n"


def test_a_timeout_ends_the_program_and_its_children(tmp_path):
    connector, spool = poller(tmp_path, "sh", "-c", "sleep 60 & echo $! > pid; wait", timeout=1)
    step(connector)
    assert unpack(spool.peek()[0][1]).note == "no answer within 1 s"
    status = Path(f"/proc/{(tmp_path / 'pid').read_text().strip()}/status")
    wait_for(lambda: not status.exists() or "zombie" in status.read_text(), 10)


def test_a_slow_or_failing_scheduler_is_asked_less_often(tmp_path):
    assert step(poller(tmp_path, "sleep", "0.3", every=0.1)[0]) >= 0.6
    failing, _ = poller(tmp_path, "false", every=100)
    assert [round(step(failing), -1) for _ in range(4)] == [100, 200, 400, 400]


def test_a_command_that_times_out_while_printing_leaves_no_pipe_open(tmp_path):
    async def time_out(times):
        for _ in range(times):
            with pytest.raises(JobtideError, match="no answer"):
                await Runner({}, tmp_path, 0.1)(["sh", "-c", "while :; do head -c 70000 /dev/zero; sleep 0.01; done"])
        await asyncio.sleep(0.2)
        return len(os.listdir("/proc/self/fd"))  # noqa: PTH208

    async def growth():
        return -await time_out(1) + await time_out(5)

    assert asyncio.run(growth()) <= 0


def test_endless_output_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(replies, "MAX_SNAPSHOT", 1 << 20)
    with pytest.raises(JobtideError, match="limit"):
        asyncio.run(poller(tmp_path, "yes")[0].probe())


def test_polls_skipped_for_a_full_spool_become_a_gap(tmp_path):
    connector, spool = poller(tmp_path, "echo", "x", limit=1)
    for _ in range(3):
        step(connector)
    [(row, _)] = spool.peek()
    spool.release(row)
    step(connector)
    assert [unpack(message).kind for _, message in spool.peek()] == ["gap", "snapshot"]


def test_windows_leave_no_time_out_and_catch_up_in_slices():
    window, spans = Window.opening(T0), []
    for now in [*range(T0, T0 + 2000, 60), *range(T0 + 5 * 86400, T0 + 5 * 86400 + 2000, 10)]:
        spans.append(window.span(now))
        window.advance(now)
    assert all(later[0] <= earlier[1] - OVERLAP for earlier, later in pairwise(spans))
    assert max(until - since for since, until in spans) < SLICE + 4 * OVERLAP
    assert spans[-1][1] >= now and spans[-1][0] > now - 4 * OVERLAP


@pytest.mark.parametrize("hours", [1, 5, 7, 30])
@pytest.mark.parametrize("every", [60, 900])
def test_a_backlog_that_reaches_the_database_after_its_outage_is_asked_for(hours, every):
    window, back = Window.opening(T0), T0 + hours * 3600
    window.advance(T0)
    now, missing, polls = back, set(range(T0, back, 60)), 0
    while now < back + 4000:
        since, until = window.span(now)
        if now > back + 60:
            missing = {end for end in missing if not since <= end <= until}
        was_behind = window.is_behind(now)
        window.advance(now)
        now, polls = now + (1 if was_behind or window.is_behind(now) else every), polls + 1
    assert not missing and polls < 4000 / every + 20


@pytest.mark.parametrize(
    ("trouble", "is_reported"),
    [("head -c 2000000 /dev/zero", False), ("echo Too wide >&2; exit 1", False), ("sleep 9", True)],
    ids=["size", "refusal", "timeout"],
)
def test_a_span_that_is_too_much_is_narrowed_and_none_of_it_is_left_out(tmp_path, monkeypatch, trouble, is_reported):
    """More than 20 minutes is too much, and the first poll asks for over an hour. It restarts after each capture."""
    monkeypatch.setattr(replies, "MAX_SNAPSHOT", 1 << 20)
    script = f"[ $(($(date -ud $1 +%s) - $(date -ud $0 +%s))) -le 1200 ] && echo $0 $1 || {{ {trouble}; }}"
    began, is_done = time.time(), False
    while not is_done:
        connector, spool = poller(tmp_path, "sh", "-c", script, "{since}", "{until}", timeout=1)
        rows = spool.rows()
        while spool.rows() == rows:
            delay = step(connector)
        is_done = delay and unpack(spool.peek()[-1][1]).kind == "snapshot"
    captures = [unpack(message) for _, message in spool.peek()]
    spans = [
        [datetime.fromisoformat(f"{at}Z").timestamp() for at in each.data.decode().split()]
        for each in captures
        if each.data
    ]
    assert spans[0][0] <= began - 3600 and spans[-1][1] >= began
    assert all(later[0] == earlier[1] for earlier, later in pairwise(spans))
    assert any(each.kind == "failed" for each in captures) == is_reported


def test_slices_that_take_long_are_gone_through_twice_at_most():
    window, now, slices = Window.opening(T0), T0 + 86400, 0
    while window.is_behind(now) or window.again:
        window.advance(now)
        now, slices = now + 2 * OVERLAP, slices + 1
        assert slices < 2 * (86400 // SLICE + 2)


def test_only_the_command_can_print_a_record_separator(tmp_path):
    run, command = Runner({}, tmp_path, 5), ["sh", "-c", 'printf "a\\036b$END"; printf %s "$END" >> secrets']
    assert {asyncio.run(run(command, {"END": f"{SECRET_MARK} "})) for _ in range(2)} == {"a\ufffdb\x1e ".encode()}
    assert len(set((tmp_path / "secrets").read_text().split())) == 2


def test_lines_that_are_not_wanted_do_not_count_towards_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(replies, "MAX_SNAPSHOT", 1 << 20)
    printed = asyncio.run(Runner({}, tmp_path, 30)(["seq", "1000000"], only_lines_with=b"99999"))
    assert printed.decode().split() == [str(number) for number in range(1_000_001) if "99999" in str(number)]


def test_an_empty_value_keeps_a_variable_from_the_command(tmp_path, monkeypatch):
    monkeypatch.setenv("SQUEUE_USERS", "ana")
    [queue] = [poll for poll in PRESETS["slurm"].sources if poll.name == "queue"]
    printed = asyncio.run(Runner(queue.env, tmp_path, 5)(["env"]))
    assert b"SLURM_TIME_FORMAT" in printed and b"SQUEUE_USERS" not in printed


def test_failure_recovery_and_a_gap_are_told_once_each(site):
    site.configure('flush = "0.2s"\n[[source]]\nname = "q"\ncommand = ["cat", "queue"]\nevery = "0.1s"\ntz = "UTC"')
    queue = site.write("queue", QUEUE)
    process = site.start()
    wait_for(lambda: site.lake.exists() and site.types())
    queue.rename(site.folder / "away")
    wait_for(lambda: "source.failed" in site.types())
    [failing] = site._rows("status")
    assert failing["state"] == "failing" and "No such file" in failing["last_problem"]
    (site.folder / "away").rename(queue)
    wait_for(lambda: "source.recovered" in site.types())
    site.stop(process)
    time.sleep(6)
    site.run_until_idle()
    assert site.types() == ["job.seen", "source.failed", "source.recovered", "source.gap"]


def test_a_live_source_has_a_heartbeat(site):
    site.configure('flush = "0.2s"\n[[source]]\nname = "q"\ncommand = ["false"]\nevery = "0.1s"')
    quick = "from jobtide.runtime import connect; connect.HEARTBEAT = 0.5; import jobtide.__main__"
    site.start(program=[sys.executable, "-c", quick])
    beats = wait_for(lambda: site.events("--type", "source.heartbeat"))
    assert (beats[0]["source"], beats[0]["reason"], beats[0]["since"]) == ("q", "failing", None)


@pytest.fixture
def server(certificate):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append((self.path, self.headers["Authorization"]))
            time.sleep(3 * self.path.startswith("/slow"))
            self.send_response({"/denied": 401, "/moved": 302}.get(self.path.partition("?")[0], 200))
            self.send_header("Location", "/queue")
            self.end_headers()
            while self.path == "/endless":
                self.wfile.write(bytes(1 << 20))
            self.wfile.write(QUEUE.encode())

        def log_message(self, *_):
            pass

    requests, context = [], ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*certificate)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.socket, httpd.requests = context.wrap_socket(httpd.socket, server_side=True), requests
        httpd.handle_error = lambda *_: None
        httpd.source = lambda path: (
            f'[[source]]\nname = "u"\ntz = "UTC"\nurl = "https://127.0.0.1:{httpd.server_port}{path}"\n'
        )
        httpd.trust = f'ca_file = "{certificate[0]}"\n'
        threading.Thread(target=httpd.serve_forever, daemon=True).start()
        yield httpd
        httpd.shutdown()


def test_a_token_is_read_again_for_each_poll(site, server):
    site.write("token", "SLURM_JWT=first\n")
    process = site.configure(server.source("/queue") + server.trust + 'token_file = "token"\nevery = "0.1s"').start()
    wait_for(lambda: ("/queue", "Bearer first") in server.requests)
    site.write("new", "second").rename(site.folder / "token")
    wait_for(lambda: ("/queue", "Bearer second") in server.requests)
    site.stop(process)
    assert site.types() == ["job.seen"]


@pytest.mark.parametrize(
    ("path", "trusted", "cause"),
    [
        ("/denied?key=hunter2", True, "401"),
        ("/moved", True, "302"),
        ("/slow", True, "no answer within 2 s"),
        ("/endless", True, "limit of 1 MiB"),
        ("/queue?key=hunter2", False, "certificate"),
    ],
)
def test_a_failed_fetch_says_why_and_gives_no_secret_away(site, server, path, trusted, cause):
    site.configure(server.source(path) + server.trust * trusted + 'token_env = "TOKEN"\ntimeout = "2s"')
    site.run_until_idle(env={"TOKEN": "hunter2", "JOBTIDE_MAX_SNAPSHOT_MIB": "1"})
    [failure] = site.events()
    assert failure["type"] == "source.failed" and cause in failure["reason"]
    assert len(server.requests) <= 1
    assert not any(b"hunter2" in path.read_bytes() for path in [site.log, *site.lake.rglob("*")] if path.is_file())


def test_check_passes_a_tailed_file_whose_polls_work_again(site):
    site.configure('[[source]]\nname = "polls"\ntail = "polls.txt"\ntz = "UTC"')
    failed = polls([Attempt(1)], 0) + captured(T0 + 30) + captured(T0 + 60)
    site.write("polls.txt", failed)
    result = jobtide("check", "--config", site.config)
    assert result.status == 1 and "polls.txt: the poll printed nothing" in result.out
    site.write("polls.txt", failed + polls([Attempt(1)], 90, 120))
    assert jobtide("check", "--config", site.config).status == 0


def test_check_says_when_there_is_no_source(site):
    result = jobtide("check", "--config", site.configure("").config)
    assert result.status == 0 and "no [[source]]" in result.out


def test_check_says_what_to_fix(site):
    settings = "PrivateData = jobs\nMinJobAge = 20 sec\nSlurmUser = slurm(64030)"
    site.write(
        "bin/scontrol", f"#!/bin/sh\n[ $2 = config ] && echo '{settings}' || echo 'No jobs in the system'\n"
    ).chmod(0o755)
    site.write("bin/sacctmgr", "#!/bin/sh\necho 'PrivateData = accounts,nodes,users'\n").chmod(0o755)
    site.write("notes.txt", "Shopping list\n")
    site.configure(
        f'[[source]]\nname = "queue"\ncommand = ["scontrol", "show", "job"]\nenv = {{PATH = "{site.folder}/bin"}}\n'
        f'[[source]]\nname = "gone"\ncommand = ["{sys.executable}-x"]\n'
        '[[source]]\nname = "none"\ntail = "*.log"\n[[source]]\nname = "odd"\ntail = "notes.txt"\n'
        '[kafka]\nbootstrap = "127.0.0.1:1"'
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOGNAME", "ana")
        result = jobtide("check", "--config", site.config)
    assert result.status == 1
    for words in (
        "PrivateData hides other users' jobs",
        "PrivateData hides other users' nodes",
        "PrivateData hides accounts and users from ana",
        "MinJobAge is 20 s",
        "cannot run",
        "no file matches",
        "not in any format",
        "cannot use Kafka",
    ):
        assert words in result.out


@pytest.mark.parametrize(
    ("controllers", "is_doubled"), [(("east", "east"), True), (("east", "west"), False), (("x", "x"), True)]
)
def test_check_warns_of_one_controller_under_two_cluster_names(site, controllers, is_doubled):
    script = "#!/bin/sh\n[ $2 = config ] && echo \"ClusterName = $NAME\" || echo 'No jobs in the system'\n"
    site.write("bin/scontrol", script).chmod(0o755)
    site.configure(
        "".join(
            f'[[source]]\nname = "{cluster}"\ncluster = "{cluster}"\ncommand = ["scontrol", "show", "job"]\n'
            f'env = {{ PATH = "{site.folder}/bin", NAME = "{name}" }}\n'
            for cluster, name in zip(("east", "west"), controllers, strict=True)
        )
    )
    result = jobtide("check", "--config", site.config)
    assert (result.status, "billed twice" in result.out) == (int(is_doubled), is_doubled)


@pytest.mark.parametrize("name", ["24.11-jobcomp.txt", "22.05-sacct.json"])
def test_check_warns_of_a_file_that_names_another_sources_cluster(site, name):
    site.write("queue", QUEUE)
    sources = '[[source]]\nname = "q"\ncluster = "lab"\ncommand = ["cat", "queue"]\n[[source]]\nname = "saved"\n'
    sources += f'tail = "{ROOT}/tests/fixtures/slurm-labs/{name}.gz"\n'
    assert "billed twice" in jobtide("check", "--config", site.configure(sources).config).out
    assert jobtide("check", "--config", site.configure(f'{sources}cluster = "lab"').config).status == 0


def test_check_reports_a_source_that_fails_only_in_the_running_pipeline(site, monkeypatch):
    site.configure('flush = "0.2s"\n[[source]]\nname = "q"\ncommand = ["sh", "-c", "cat ${QUEUE:?}"]\ntz = "UTC"')
    process = site.start()
    wait_for(lambda: site.lake.exists() and "source.failed" in site.types())
    monkeypatch.setenv("QUEUE", str(site.write("queue", QUEUE)))
    result = jobtide("check", "--config", site.config)
    assert result.status == 1 and "failing in the running pipeline: sh exited" in result.out
    site.stop(process)
    assert jobtide("check", "--config", site.config).status == 0
