"""The alert role, embedded and on Kafka, with real receivers."""

import asyncio
import email
import email.policy
import gzip
import json
import re
import shutil
import subprocess
import sys
import time
from datetime import datetime, timedelta

import pytest
from aiokafka.admin import RecordsToDelete
from aiosmtpd.controller import Controller
from apprise.plugins.slack import NotifySlack

from jobtide.config.alerts import Route
from jobtide.runtime.alerting.channels import AppriseService
from scripts.kafka import free_port
from tests.support import auditing
from tests.support.faults import failed, failing_array, node_poll
from tests.support.kafka import using
from tests.support.kit import EXAMPLES, ROOT, jobtide, unavailable, wait_for
from tests.support.receivers import fetch
from tests.support.simulation import Attempt, poll

BASE = 'flush = "1h"\n[[source]]\nname = "pages"\ntail = "spool/*"\ntz = "UTC"\n'
AT_ONCE = '[[rule]]\nname = "node_down"\nwait = 0\n'
HOSTILE = "<!channel> @here <at>bo</at> [x](http://127.0.0.1/) *b* _i_ `c` <b>&lt;{reason}\rBcc: eve@localhost"
VICTIM = [sys.executable, "-m", "tests.chaos.victim"]


class Cluster:
    """Writes polls, 20 s apart, of the last few minutes."""

    def __init__(self, site):
        self.site, self.at = site, int(time.time()) - 200

    def show(self, *down, reason="fan"):
        self.at += 20
        nodes = {name: ("DOWN", reason, self.at) if name in down else None for name in ("n1", "n2", "n3")}
        self.site.write(f"spool/{self.at}.txt", node_poll(self.at, **nodes))

    def jobs(self, *attempts):
        self.site.write(f"spool/{self.at}-jobs.txt", poll(attempts, self.at))


def stored(site):
    return site.values("SELECT type, subject FROM alert_events ORDER BY occurred_at, type, subject")


@pytest.fixture(params=["embedded", pytest.param("kafka", marks=pytest.mark.long)])
def mode(request):
    return request.getfixturevalue("kafka") if request.param == "kafka" else ""


def test_one_notification_through_kills_and_a_receivers_outage(site, mode, webhook):
    site.configure(BASE + AT_ONCE + webhook.route, mode)
    cluster, webhook.status = Cluster(site), 503
    cluster.show("n1")
    if mode:
        site.run_until_idle("--role", "connect", "--role", "process")
    process = site.start(*["--role", "alert"] * bool(mode))
    wait_for(lambda: webhook.tries)  # long before the flush
    process.kill(), process.wait()
    cluster.show("n1", "n2")
    site.run_until_idle()
    assert stored(site) == [("alert.fired", "n1"), ("alert.fired", "n2")] and not webhook.bodies
    assert "2 alerts wait for the next run" in site.log.read_text()
    webhook.status = 200
    cluster.show("n2")
    site.run_until_idle()
    assert webhook.story() == stored(site) == [("alert.fired", "n1"), ("alert.fired", "n2"), ("alert.resolved", "n1")]
    rows = site.sql("FROM alert_events ORDER BY occurred_at")
    assert rows == webhook.bodies and [each["Idempotency-Key"] for each in webhook.headers] == [
        r["event_id"] for r in rows
    ]
    rehearsed = site._rows("alerts", "test", "--config", site.config)
    assert [(row["occurred_at"], row["summary"]) for row in rehearsed] == [
        (r["occurred_at"], r["summary"]) for r in rows[:2]
    ]
    assert "hunter2" not in site.log.read_text()


@pytest.mark.long
@pytest.mark.parametrize(
    "step",
    [
        ("jobtide.runtime.alerting.outbox:Outbox.commit", "before"),
        ("jobtide.runtime.alerting.outbox:Outbox.commit", "after"),
        ("jobtide.runtime.alerting.alerter:Alerter.published", "before"),
    ],
    ids=lambda step: f"{step[1]} {step[0].rpartition(':')[2]}",
)
def test_a_kill_between_the_engine_and_the_lake(site, webhook, step):
    site.configure(BASE + webhook.route)
    cluster, webhook.status = Cluster(site), 503
    cluster.show("n1")
    site.run_until_idle(
        status=-9, program=VICTIM, env={"CHAOS": json.dumps([["die_at", *step, 1]]), "PYTHONPATH": str(ROOT)}
    )
    webhook.status = 200
    site.run_until_idle()
    assert webhook.story() == stored(site) == [("alert.fired", "n1")]


def test_the_recording_live_gives_the_alerts_of_its_back_test(site):
    began = datetime.fromisoformat("2026-12-25T11:26:55Z").timestamp()
    shift = timedelta(seconds=round(time.time() - began) - 300)
    for path in sorted((EXAMPLES / "slurm").iterdir(), key=lambda path: "nodes" not in path.name):
        text = (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()).decode()
        for pattern, form in (
            (r"2026-12-25T[\d:]{8}", "%Y-%m-%dT%H:%M:%S"),
            (r"Fri Dec 25 .{12} 2026", "%a %b %d %H:%M:%S UTC %Y"),
        ):
            text = re.sub(pattern, lambda found, form=form: f"{datetime.strptime(found[0], form) + shift:{form}}", text)
        site.write(f"spool/{path.stem}.txt", text)
    site.configure(BASE).run_until_idle()
    live = site.values("SELECT rule, fired_at, occurred_at FROM alert_events WHERE type = 'alert.resolved' ORDER BY 2")
    assert [rule for rule, *_ in live] == ["node_drained", "node_down"] and len(stored(site)) == 4
    assert site.values("SELECT count(*) FROM alert_events WHERE summary LIKE '%jobs killed: 26'") == [(2,)]
    assert live == [(row["rule"], row["occurred_at"], row["resolved_at"]) for row in site._rows("alerts", "test")]


def test_backfill_and_replay_page_nobody_and_ingest_may_resolve(site, webhook):
    site.configure(BASE + webhook.route).write("spool/old.txt", failing_array(50))
    site.write("spool/old.log", (EXAMPLES / "slurm" / "slurmctld.log").read_text().replace("2026-", "2024-"))
    (cluster := Cluster(site)).show("n1")
    site.run_until_idle()
    assert len(site._rows("alerts", "test")) == 4 and webhook.story() == [("alert.fired", "n1")]
    site.ingest(node_poll(cluster.at + 20, n1=None))
    site.run_until_idle()
    assert webhook.story() == [("alert.fired", "n1"), ("alert.resolved", "n1")]
    assert jobtide("replay", site.folder / "again", "--config", site.config).status == 0
    site.run_until_idle("--lake", site.folder / "again")
    assert len(webhook.bodies) == 2


def test_what_ingest_saw_begin_pages_once_a_live_source_still_shows_it(site, webhook):
    def completing(at, *ids):
        jobs = [Attempt(n, now - 900, now - 890, now - 800) for n in ids]
        return poll(jobs, at, min_job_age=9999).replace("=COMPLETED", "=COMPLETING")

    now, down = int(time.time()), ("DOWN", "fan", time.time() - 7000)
    site.configure(BASE + webhook.route)
    site.ingest(node_poll(now - 7200, n1=None, n2=None), node_poll(now - 6900, n1=down, n2=down))
    site.ingest(completing(now - 780, 7, 8))
    site.run_until_idle()
    assert not stored(site)
    site.write("spool/1", node_poll(now - 9, n1=down, n2=None)), site.write("spool/2", completing(now - 9, 7))
    site.run_until_idle()
    assert sorted((body["rule"], body["display_ids"] or body["subject"]) for body in webhook.bodies) == [
        ("node_down", "n1"),
        ("stuck_completing", ["7"]),
    ]


def test_alerts_outlive_their_state(site, mode, webhook):
    site.configure(BASE + "[[budget]]\naccount = 'physics'\ncpu_hours = 1\n" + webhook.route, mode)
    (cluster := Cluster(site)).show("n1", "n2")
    cluster.jobs(Attempt(1, cluster.at - 7200, cluster.at - 7200, cluster.at, account="physics"))
    site.run_until_idle()
    assert sorted(body["rule"] for body in webhook.bodies) == ["budget_near", "node_down", "node_down"]
    assert len(stored(site)) == 3
    (site.lake / "state" / "alerts.sqlite").write_bytes(b"no database" * 100)
    cluster.show("n2")
    site.run_until_idle()
    assert webhook.story()[3:] == [("alert.resolved", "n1")] and len(stored(site)) == 4


def test_a_finding_of_the_audit_fires_once_and_resolves(site, mode, webhook):
    site.configure(BASE + webhook.route, mode)
    t0 = int(time.time()) - 4 * auditing.HOUR
    site.write("spool/nodes.txt", auditing.nodes("g1", at=t0))
    site.write("spool/jobs.txt", auditing.accounting(*(auditing.job(number, 1, 3, gpus=3, t0=t0) for number in (1, 2))))
    for _ in range(2):
        site.run_until_idle()
        assert [(body["type"], body["rule"]) for body in webhook.bodies] == [("alert.fired", "audit_finding")]
    assert "node g1 has 4 GPUs, and up to 6 are held (jobs 1, 2;" in webhook.bodies[0]["summary"]
    site.configure(f"{BASE}{webhook.route}\n[[oversubscription]]\ngpus = 2\n", mode)
    site.run_until_idle()
    assert [body["type"] for body in webhook.bodies] == ["alert.fired", "alert.resolved"]


def test_a_quiet_cluster_still_fires_and_resolves_under_pseudonyms(site, webhook):
    rules = '[[rule]]\nname = "idle"\nmatch.type = "job"\nby = "user_name"\nabsent = "3s"\nresolve_after = "1s"\n'
    site.configure(f'pseudonym_key_file = "key"\n{BASE}{rules}{webhook.route}').write("key", "secret")
    now = int(time.time())
    site.write("spool/a.txt", poll([failed(1, now, "annabel")], now))
    process = site.start()
    wait_for(lambda: len(webhook.bodies) == 2)
    site.stop(process)
    ((pseudonym,),) = site.values("SELECT user_name FROM jobs")
    assert webhook.story() == stored(site) == [("alert.fired", pseudonym), ("alert.resolved", pseudonym)]
    assert "annabel" not in json.dumps(webhook.bodies) + site.log.read_text()


def test_routes_take_what_is_theirs(site, webhook):
    def route(name, more=""):
        return webhook.route.replace('"hook"', f'"{name}"') + f'token_env = "{name}"\n{more}\n'

    rules = '[[rule]]\nname = "out_of_memory"\nroute = ["all", "grave", "memory"]\n'
    site.configure(
        BASE
        + rules
        + route("all")
        + route("grave", 'severity = "critical"')
        + route("brief", "resolved = false")
        + route("memory", 'rules = ["Out_Of_Memory"]')
    )
    (cluster := Cluster(site)).show("n1")
    cluster.show()
    cluster.jobs(failed(1, cluster.at, outcome="OUT_OF_MEMORY"))
    site.run_until_idle(env={name: name for name in ("all", "grave", "brief", "memory")})
    got = [
        (each["Authorization"][7:], body["rule"], body["type"])
        for each, body in zip(webhook.headers, webhook.bodies, strict=True)
    ]
    assert sorted(got) == [
        ("all", "node_down", "alert.fired"),
        ("all", "node_down", "alert.resolved"),
        ("all", "out_of_memory", "alert.fired"),
        ("brief", "node_down", "alert.fired"),
        ("grave", "node_down", "alert.fired"),
        ("grave", "node_down", "alert.resolved"),
        ("memory", "out_of_memory", "alert.fired"),
    ]


def test_a_trial_notification_shows_whether_a_route_works(site, webhook):
    dead = f'[[route]]\nname = "dead"\nkind = "webhook"\nurl = "http://127.0.0.1:{free_port()}/"\n'
    site.configure(webhook.route + dead)
    assert [jobtide("alerts", "send", name, "--config", site.config).status for name in ("hook", "dead", "x")] == [
        0,
        1,
        2,
    ]
    assert [(body["type"], body["rule"]) for body in webhook.bodies] == [("alert.fired", "jobtide_trial")]
    assert not site.lake.exists()


def test_mail_and_chat_keep_a_name_as_text_and_a_rack_in_one_message(site, webhook):
    mails = []

    class Inbox:
        async def handle_DATA(self, server, session, envelope):
            mails.append((envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.default)))
            return "250 OK"

    smtp = Controller(Inbox(), hostname="127.0.0.1", port=free_port())
    smtp.start()
    urls = {
        "mail": f"mailto://127.0.0.1:{smtp.port}?from=jobtide@example.org&to=ops@example.org",
        "chat": f"mmost://{webhook.address}/hunter2",
        "away": f"mmost://127.0.0.1:{free_port()}/hunter2",
    }
    site.configure(
        BASE + "".join(f'[[route]]\nname = "{n}"\nkind = "apprise"\nurl = "{url}"\n' for n, url in urls.items())
    )
    Cluster(site).show("n1", "n2", "n3", reason=HOSTILE)
    try:
        site.run_until_idle(program=[sys.executable, "-m", "jobtide", "--verbose"])
    finally:
        smtp.stop()
    ((recipients, mail),) = mails
    assert recipients == ["ops@example.org"] and not mail["Bcc"] and mail.get_content_type() == "text/plain"
    assert mail["Subject"] == "critical: node_down on default and 2 more"
    assert mail.get_content().count(HOSTILE.replace("\r", " ")) == 3
    (chat,) = webhook.bodies
    assert chat["text"].count("channel") == 3 and not re.search(r"[<>@\[*`&]|://|\b_", chat["text"])
    assert "route away" in site.log.read_text() and "hunter2" not in site.log.read_text()


@pytest.mark.parametrize("options", ["", "?blocks=yes", "?format=markdown"])
def test_what_apprise_sends_to_slack_has_no_mention(webhook, monkeypatch, options):
    monkeypatch.setattr(NotifySlack, "webhook_url", f"http://{webhook.address}")
    channel = AppriseService(Route(name="s", kind="apprise", url=f"slack://T1/B1/abc/{options}"))
    alert = {"type": "alert.fired", "severity": "info", "rule": "r", "cluster": "c", "summary": HOSTILE}
    assert asyncio.run(channel.send([alert])) == 1
    sent = json.dumps(webhook.bodies, ensure_ascii=False)
    assert "channel" in sent and not re.search(r"<[!@h]|@here|&lt;!|://127", sent)


def test_alertmanager(site, webhook):
    program = shutil.which("prometheus-alertmanager") or unavailable("Alertmanager is not installed")
    receiver = {"name": "hook", "webhook_configs": [{"url": f"http://{webhook.address}"}]}
    routing = {"receiver": "hook", "group_wait": "0s", "group_interval": "1s"}
    settings = site.write("alertmanager.yml", json.dumps({"route": routing, "receivers": [receiver]}))
    url = f"http://127.0.0.1:{free_port()}"

    def start():
        options = [f"--config.file={settings}", f"--storage.path={site.folder}/am", "--cluster.listen-address="]
        site.processes.append(
            subprocess.Popen([program, *options, f"--web.listen-address={url[7:]}"], stderr=subprocess.DEVNULL)
        )
        wait_for(lambda: fetch(f"{url}/api/v2/status"))
        return site.processes[-1]

    manager = start()
    site.configure(f'{BASE}[[route]]\nname = "am"\nkind = "Alertmanager"\nurl = "{url}"')
    (cluster := Cluster(site)).show("n1", reason="fan <!here>")
    site.run_until_idle()
    (alert,) = wait_for(lambda: webhook.bodies)[0]["alerts"]
    assert alert["labels"].items() >= {"alertname": "node_down", "severity": "critical", "subject": "n1"}.items()
    assert "fan" in alert["annotations"]["summary"] and "<" not in alert["annotations"]["summary"]
    manager.terminate(), manager.wait()
    start()
    assert fetch(f"{url}/api/v2/alerts") == []
    site.run_until_idle()
    assert [each["fingerprint"] for each in fetch(f"{url}/api/v2/alerts")] == [alert["fingerprint"]]
    cluster.show()
    site.run_until_idle()
    wait_for(lambda: len(webhook.bodies) > 1)
    assert [body["status"] for body in webhook.bodies] == ["firing", "resolved"] and fetch(f"{url}/api/v2/alerts") == []


@pytest.mark.long
def test_an_alert_that_is_refused_does_not_block_its_route(site, webhook):
    site.configure(BASE + webhook.route)
    cluster, webhook.status = Cluster(site), 400
    cluster.show("n1")
    site.run_until_idle()
    webhook.status = 200
    cluster.show("n1", "n2")
    site.run_until_idle()
    assert webhook.story() == [("alert.fired", "n2")] and "gave up on node n1" in site.log.read_text()


@pytest.mark.parametrize(
    ("route", "words"),
    [
        ('kind = "apprise"\nurl = "nosuch://hunter2"', "that Apprise knows"),
        ('kind = "webhook"\nurl = "hooks.example.org/hunter2"', "must begin with http"),
        ('kind = "webhook"\nurl_env = "JOBTIDE_NOT_SET"', "empty or not set"),
        ('kind = "pigeon"\nurl = "hunter2"', "kind"),
        ('kind = "webhook"', "exactly one of"),
    ],
)
def test_a_route_that_cannot_work_is_named_without_its_secret(site, route, words):
    result = jobtide("check", "--config", site.configure(f'[[route]]\nname = "ops"\n{route}').config)
    said = result.out + result.err
    assert result.status and "'ops'" in said and words in said and "hunter2" not in said


@pytest.mark.long
def test_events_that_kafka_has_removed_reach_the_rules_from_the_lake(site, kafka, broker, webhook):
    site.configure(BASE + AT_ONCE + webhook.route, kafka)
    cluster = Cluster(site)
    cluster.show("n1")
    site.run_until_idle()
    cluster.show("n2")
    site.run_until_idle("--role", "connect", "--role", "process", "--role", "sink")

    async def delete(admin):
        places = await broker.partitions(f"{broker.prefix}.events.node")
        await admin.delete_records({place: RecordsToDelete(-1) for place in places})

    using(broker.admin, delete)
    soon = "from jobtide.runtime import connect; connect.HEARTBEAT = 1"  # a heartbeat confirms that n2 is still down
    process = site.start(program=[sys.executable, "-c", f"{soon}; import jobtide.__main__"])
    wait_for(lambda: len(webhook.bodies) == 3, 120)
    site.stop(process)
    assert sorted(webhook.story()) == [("alert.fired", "n1"), ("alert.fired", "n2"), ("alert.resolved", "n1")]


def test_without_kafka_the_role_cannot_run_alone(site):
    site.configure(BASE).run_until_idle("--role", "alert", status=2)
    assert "together with process and sink" in site.log.read_text()


@pytest.mark.long
def test_a_last_message_that_faust_drops_is_read_all_the_same(site, kafka):
    site.configure(BASE, kafka)
    Cluster(site).show("n1")
    drop = "import asyncio; from jobtide.kafka.worker import Worker; Worker._handle = lambda *_: asyncio.sleep(0)"
    site.run_until_idle(program=[sys.executable, "-c", f"{drop}; import jobtide.__main__"])
    assert stored(site) == [("alert.fired", "n1")]
