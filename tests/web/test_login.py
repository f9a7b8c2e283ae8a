"""Behind a login proxy, each viewer sees only what is theirs."""

import csv
import http.client
import io
import os
import re
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from jobtide.analysis.report import REPORTS
from jobtide.web import peers
from jobtide.web.screens import SCREENS
from jobtide.web.viewer import Viewer
from scripts.kafka import free_port
from tests.support import gpus
from tests.support.browsing import serving, visit
from tests.support.kit import ROOT, Site, jobtide, unavailable, wait_for
from tests.support.node_logs import gpu_list, line, oom, xid
from tests.support.node_simulation import node_poll
from tests.support.pages import Screens, add_events, alert, get, links, text_of
from tests.support.simulation import T0, Attempt, poll, polls, sacct

CONFIG = """
[page]
prefix = "/hpc/jobtide"
proxy = "127.0.0.1"
user_header = "X-User"
user_suffix = "@example.org"
admins = ["root"]
managers = { science = "meg" }
[[rate]]
gpu_hour = 1
[[account]]
name = "physics"
parent = "science"
[[account]]
name = "science"
parent = "all"
[[budget]]
account = "physics"
amount = 10
[[budget]]
account = "secretlab"
amount = 10
"""
# Everything of bo's has "secret" in it, or an id that starts with 666.
OF_BO = re.compile(r"secret|\b666\d\b|job_666")
LOG = (
    line(200, xid(13, gpu=1, text="pid=7, name=secretprog, Ch secret"), "g1")  # bo's GPU
    + oom(210, "/slurm/uid_7002/job_6661", "g1", name="secretprog")
    + line(220, "secretprog[7]: segfault at 0 ip 5d sp 7f error 6 in secretlib[5+1]", "g2")  # bo's or cy's
    + line(230, "EXT4-fs error (device sda1): ext4_lookup: secretfile is damaged", "g1")  # it hits all on the node
    + line(295, xid(79, gpu=0, text="secret GPU has fallen off the bus."), "g1")  # ana's GPU
)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("login")).configure(CONFIG)
    theirs = {"name": "secretjob", "user": "secretbo", "account": "secretlab"}
    jobs = [
        Attempt(1, T0, T0 + 60, T0 + 300, "NODE_FAIL", gpus={"g1": [0]}),
        Attempt(2, T0),
        Attempt(3, T0, T0 + 60, T0 + 400, user="cy", gpus={"g2": [0]}),
        Attempt(6661, T0, T0 + 60, T0 + 300, "NODE_FAIL", gpus={"g1": [1]}, **theirs),
        Attempt(6662, T0, reason="secretReason", **theirs),
        Attempt(6663, T0, T0 + 60, gpus={"g2": [1]}, **theirs),
    ]
    nodes = [node_poll({"g1": ("DOWN", "fan") if at == 300 else None, "g2": None}, T0 + at) for at in (0, 300, 600)]
    used = [each for node in ("g1", "g2") for index in (0, 1) for each in gpus.readings(node, index, 0, 600, 50)]
    catalog = (ROOT / "tests/fixtures/catalog-text/table.txt").read_text().replace("| p |", "| secretproject |")
    site.ingest(polls(jobs, 0, 100, 350, 600), *nodes, gpus.pages(used), catalog)
    site.ingest(LOG, gpu_list("g1"), gpu_list("g2"))
    site.ingest(ROOT / "tests/fixtures/maqao-csv/threads.csv", options=("--job", "6661"))
    alerts = [alert("fired", "a", "jobs killed: 6661"), alert("fired", "b", "secretjob", user_name="secretbo")]
    add_events(site, "alert", [*alerts, alert("fired", "c", "job 1 failed", user_name="ana")])
    jobtide("alerts", "silence", "--for", "1h", "--match", "user_name=secretbo", "--config", site.config)
    with serving(site.lake, "--config", site.config) as address:
        yield site, address


def as_user(address, link, user):
    return get(address + link.removeprefix("./"), **{"X-User": user, "Authorization": "Bearer t0ken"})


@pytest.mark.parametrize("user", ["ana", "meg"])
def test_no_screen_or_download_shows_another_users_jobs(shared, user):
    site, address = shared
    [(profile,)] = site.values("SELECT profile_key FROM profiles")
    paths = [
        *SCREENS,
        "job?id=1",
        "job?id=3",
        "node?name=g1",
        "node?name=g2",
        "gpus?shade=use",
        "jobs?q=fold",
        f"profile?key={profile}",
    ]
    paths += [
        f"report?name={name}&by={by}"
        for name, each in REPORTS.items()
        for by in ("user", "job", "name", "code", "gpu")
        if by in each.groupings
    ]
    paths += [f"api/reports/{name}" for name in REPORTS] + ["api/jobs", "api/jobs/1", "api/jobs/6661"]
    leaking = set()
    for path in paths:
        status, html = as_user(address, path, user)
        shown = html.partition('"error"')[0] if path.startswith("api/") else text_of(html) + " ".join(links(html))
        assert status in (200, 404) and not OF_BO.search(shown), path
        page = as_user(address, path, "root")[1]
        leaking |= {path} if OF_BO.search(page) else set()
        for link in links(page, "download"):
            assert not OF_BO.search(as_user(address, link, user)[1].partition("<!doctype")[0]), link
    assert len(leaking) > 20, "an administrator does see them"


def test_users_managers_and_administrators_see_what_is_theirs(shared):
    _, address = shared
    for user, ids in {
        "ana@example.org": "1 2",
        "meg": "1 2 3",
        "Ana": "",
        "x' OR ''='": "",
        "root": "1 2 3 6661 6662 6663",
    }.items():
        assert (
            re.findall(r"(?m)^default,slurm,[^,]*,(\d|666\d),", as_user(address, "jobs?sort=job&csv=jobs", user)[1])
            == ids.split()
        )
    assert as_user(address, "job?id=6661", "ana")[0] == 404 and "job 1 failed" in as_user(address, "alerts", "ana")[1]
    assert ["physics" in as_user(address, "budgets?csv=budgets", user)[1] for user in ("ana", "meg")] == [False, True]
    assert [line.split(",")[0] for line in as_user(address, "charges?csv=charges", "meg")[1].split()[1:]] == [
        "all/science",
        "all/science/physics",
    ]
    assert "No jobs match" in as_user(address, "jobs?user=secretbo", "ana")[1]


def rows_for(address, link, user):
    return list(csv.DictReader(io.StringIO(as_user(address, link, user)[1])))


def test_each_viewer_counts_only_the_faults_that_are_tied_to_their_jobs(shared):
    def seen(user):
        rows = rows_for(shared[1], "report?name=faults&by=code&csv=faults", user)
        return {row["code"] or row["kind"]: int(row["jobs_killed"]) for row in rows}

    assert seen("ana") == {"79": 1, "sda1": 1}
    assert seen("meg") == {"79": 1, "sda1": 1, "segfault": 0}
    assert seen("root") == {"79": 1, "sda1": 2, "segfault": 0, "13": 0, "cgroup": 0}  # none explains a NODE_FAIL
    assert seen("nobody") == {}
    assert "no nodes' logs" not in text_of(as_user(shared[1], "report?name=faults", "nobody")[1])


@pytest.mark.parametrize("screen", ["reliability?", "gpus?", "node?name=g1&", "job?id=1&"])
def test_a_user_sees_the_faults_of_their_jobs_without_the_logs_line(shared, screen):
    mine, everyones = (rows_for(shared[1], f"{screen}csv=faults", user) for user in ("ana", "root"))
    assert sorted((row["code"], row["text"]) for row in mine) == [("79", ""), ("sda1", "")]
    assert all("secret" in row["text"] for row in everyones if row["code"] in ("79", "sda1"))
    html = as_user(shared[1], screen, "ana")[1]
    assert "fell off the bus" in html and not OF_BO.search(html) and not re.search("Xid 13|memory limit|crashed", html)


def test_the_alert_about_a_fault_names_all_jobs_on_the_node_so_only_administrators_see_it(site, webhook):
    start = int(time.time()) - 60
    jobs = [Attempt(1, start, start, gpus={"g1": [0]}), Attempt(6661, start, start, gpus={"g1": [1]}, user="secretbo")]
    site.write("inputs/polls", poll(jobs, start + 10))
    site.configure(f'[[source]]\nname = "all"\ntail = "inputs/*"\ntz = "UTC"\n{webhook.route}').run_until_idle()
    site.write("inputs/messages", line(start - T0 + 20, xid(79), "g1"))
    site.run_until_idle()
    assert "jobs: 1, 6661" in Screens(site).text("alerts")
    for path in ("", "alerts", "reliability", "node?name=g1", "job?id=1"):
        assert not OF_BO.search(Screens(site, "ana").text(path))


def test_everyone_sees_how_often_nodes_fail_but_not_what_that_cost_others(shared):
    link = "report?name=reliability&by=node&csv=reliability"
    mine, everyones = (rows_for(shared[1], link, user) for user in ("ana", "root"))
    assert everyones[0].keys() - mine[0].keys() == {"users_hit", "lost_gpu_hours", "suspect_because"}
    assert mine == [{name: row[name] for name in mine[0]} for row in everyones]
    assert rows_for(shared[1], "reliability?csv=nodes", "ana") == mine
    assert "GPU-hours lost" not in as_user(shared[1], "reliability", "ana")[1]
    assert "Users hit" not in as_user(shared[1], "report?name=reliability", "ana")[1]


@pytest.mark.parametrize("table", ["faults", "job_faults", "node_failures", "fault_events", "log_lines"])
def test_no_query_of_a_users_session_can_read_the_log_or_others_jobs(shared, table):
    snapshot = Screens(shared[0]).visit("").snapshot
    mine = snapshot.session(Viewer("ana", sees_all=False).condition(snapshot.tree, None)).fetch(f"FROM {table}")
    assert mine and not OF_BO.search(str(mine))
    assert OF_BO.search(str(snapshot.session().fetch(f"FROM {table}")))


def test_what_others_hold_does_not_count_as_idle(shared):
    mine, everyones = (as_user(shared[1], "utilization?csv=utilization", user)[1].split() for user in ("ana", "root"))
    mine, everyones = (dict(zip(*(line.split(",") for line in lines), strict=True)) for lines in (mine, everyones))
    assert mine["idle_gpu_hours"] == everyones["idle_gpu_hours"]
    assert float(mine["allocated_gpu_hours"]) == pytest.approx(240 / 3600)


def test_the_header_is_believed_only_from_the_proxy(shared):
    def status(*headers, source="127.0.0.1", path="/jobs"):
        connection = http.client.HTTPConnection(urlsplit(shared[1]).netloc, source_address=(source, 0))
        connection.putrequest("GET", path)
        for header in headers:
            connection.putheader(*header)
        connection.endheaders()
        return connection.getresponse().status

    root, token = ("X-User", "root"), ("Authorization", "Bearer t0ken")
    assert status(root, token) == status(path="/hpc/jobtide/healthz") == 200
    assert status(root, token, ("X-Forwarded-For", "127.0.0.1"), source="127.0.0.2") == 403
    assert (
        status(root)
        == status(token)
        == status(root, ("X-User", "ana"), token)
        == status(("X-User", "root, ana"), token)
        == 403
    )


def test_a_proxy_that_sends_no_token_still_works(shared):
    site, _ = shared
    with serving(site.lake, "--config", site.config, token=None) as address:
        status, html = get(f"{address}jobs", **{"X-User": "ana", "Authorization": "Basic YW5hOnB3"})
        assert status == 200 and "You are ana" in html and get(f"{address}jobs")[0] == 403


@pytest.mark.parametrize("host", ["127.0.0.1", "::ffff:127.0.0.1"])
def test_without_a_token_a_local_user_is_not_taken_for_the_proxy(monkeypatch, host):
    with socket.create_server(("127.0.0.1", 0)) as server:
        client = socket.create_connection((host, server.getsockname()[1]))
        connection, peer = server.accept()
        with client, connection:
            ends, uid = (peer, server.getsockname()), os.getuid()
            monkeypatch.setattr(peers, "FIRST_USER", uid)
            assert peers.may_be_proxy(*ends), "it is the server's own user"
            monkeypatch.setattr(os, "getuid", lambda: uid + 1)
            assert not peers.may_be_proxy(*ends)
            monkeypatch.setattr(peers, "FIRST_USER", uid + 1)
            assert peers.may_be_proxy(*ends), "it is a service"
            client.close()
            assert not peers.may_be_proxy(*ends), "its owner is no longer known"
    assert peers.may_be_proxy(("192.0.2.7", 4000), ("192.0.2.1", 8750)), "it is on another machine"


@pytest.mark.parametrize(
    "section", ['admins = "root"', 'user_header = "X-User"', 'proxy = "0.0.0.0/0"\nuser_header = "U"']
)
def test_half_a_login_is_refused(site, section):
    result = jobtide("serve", "--config", site.configure(f"[page]\n{section}\n").config)
    assert result.status == 2 and "proxy" in result.err


@contextmanager
def nginx(folder, certificate, target):
    """With TLS and passwords, set up as the manual says."""
    if not (program := shutil.which("nginx") or shutil.which("/usr/sbin/nginx")):
        unavailable("nginx is not installed")
    location = re.search(r"location /jobtide/ \{.*?\n\}", (ROOT / "docs/page.md").read_text(), re.S)[0]
    for old, new in {
        "/jobtide/": "/hpc/jobtide/",
        "http://127.0.0.1:8750": target,
        "TOKEN": "t0ken",
        "/etc/nginx": str(folder),
    }.items():
        location = location.replace(old, new)
    paths = " ".join(f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    tls = f"ssl_certificate {certificate[0]}; ssl_certificate_key {certificate[1]};"
    server = f"server {{ listen 127.0.0.1:{(port := free_port())} ssl; {tls} {location} }}"
    (folder / "passwords").write_text("ana:{PLAIN}pw\n")
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; events {{}} http {{ access_log off; {paths} {server} }}"
    )
    with subprocess.Popen([program, "-e", "stderr", "-c", folder / "nginx.conf"]) as process:
        try:
            wait_for((folder / "pid").exists)
            yield f"https://127.0.0.1:{port}/hpc/jobtide/"
        finally:
            process.terminate()


@pytest.mark.parametrize("slash", ["", "/"], ids=["prefix kept", "prefix taken off"])
def test_it_works_behind_a_real_proxy_with_tls(shared, browser, certificate, tmp_path, slash):
    site, address = shared
    how = {"http_credentials": {"username": "ana", "password": "pw"}, "extra_http_headers": {"X-User": "root"}}
    with (
        nginx(tmp_path, certificate, address.rstrip("/") + slash) as front,
        browser.new_context(ignore_https_errors=True, **how) as context,
    ):
        visit(page := context.new_page(), f"{front}?since=10y")
        assert page.url.startswith(f"{front}?since=20") and page.locator(".main-svg").count()
        page.get_by_role("link", name="Jobs", exact=True).click()
        expect(page.locator("#viewer")).to_contain_text("You are ana")
        site.ingest(sacct([Attempt(number := 40 + len(slash), T0, T0, T0 + 9)]))
        expect(page.get_by_role("link", name=str(number), exact=True)).to_be_visible()
        with page.expect_download() as download:
            page.get_by_label("Download jobs as CSV").click()
        assert "fold" in (text := download.value.path().read_text()) and not OF_BO.search(text)
