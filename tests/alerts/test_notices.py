"""Mail to the owners of jobs, through a real mail server."""

import asyncio
import email
import email.policy
import time
from contextlib import closing
from unittest.mock import patch

import pytest
from aiosmtpd.controller import Controller

from jobtide.alerts.silence import Silence
from jobtide.config.alerts import Route
from jobtide.config.settings import load_config
from jobtide.lake.reader import Reader
from jobtide.runtime.alerting import delivery as deliveries
from jobtide.runtime.alerting import stories
from jobtide.runtime.alerting.channels import Channel, Refused
from jobtide.runtime.alerting.delivery import deliver, open_channels
from jobtide.runtime.alerting.outbox import Outbox
from jobtide.runtime.alerting.recipients import read_addresses
from jobtide.service.counters import Counters
from jobtide.service.lifecycle import Shutdown
from jobtide_connectors.errors import JobtideError
from scripts.kafka import free_port
from tests.support.faults import failed, failing_array
from tests.support.kit import jobtide
from tests.support.live_alerts import Live
from tests.support.simulation import T0, captured, poll, sacct

BASE = '[[source]]\nname = "pages"\ntail = "spool/*"\ntz = "UTC"\n'
TO_LOGIN = 'to = "{user_name}@example.org"\n'
REPLIES = {"gone": "550 no such user", "full": "452 4.2.2 over quota", "fuller": "552 5.2.2 mailbox full"}


class Mailbox:
    def __init__(self, port):
        self.mail, self.tried, self.sessions = [], [], set()
        self.route = f'[[route]]\nname = "users"\nkind = "mail"\nurl = "smtp://127.0.0.1:{port}"\n'
        self.route += 'from = "HPC <hpc@example.org>"\n'

    async def handle_RCPT(self, server, session, envelope, address, options):
        envelope.rcpt_tos.append(address)
        self.tried.append(address)
        return REPLIES.get(address.partition("@")[0], "250 OK")

    async def handle_DATA(self, server, session, envelope):
        self.sessions.add(session.peer)
        self.mail.append((*envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.default)))
        return "250 OK"


@pytest.fixture
def mailbox():
    controller = Controller(box := Mailbox(port := free_port()), hostname="127.0.0.1", port=port, ready_timeout=60)
    controller.start()
    yield box
    controller.stop()


def test_each_owner_gets_one_mail_with_the_story(site, mailbox, webhook):
    now, name = int(time.time()), "Bcc: eve@example.org {user_name}"
    jobs = [failed(1, now - 30, "bo", name=name), failed(2, now - 30, "cy", outcome="COMPLETED")]
    jobs += [failed(3, now - 29, "eve@example.com,x", "n3"), failed(4, now - 28, "di", "n4", outcome="OUT_OF_MEMORY")]
    site.ingest(poll([failed(1, T0, "secret", name="private")], T0 + 10))
    site.write("spool/1", poll(jobs, now - 20) + captured(now - 10) + failing_array(5, now - 30, 10))
    site.configure(BASE + mailbox.route + TO_LOGIN + webhook.route).run_until_idle()
    site.run_until_idle()
    mail = dict(mailbox.mail)
    assert sorted(to for to, _ in mailbox.mail) == ["ana@example.org", "bo@example.org", "di@example.org"]
    assert mail["bo@example.org"]["Subject"] == "job failed: job 1 on default"
    assert not any("eve" in value for value in mail["bo@example.org"].values())
    body = mail["bo@example.org"].get_content()
    assert (
        name in body
        and "The story of job 1" in body
        and "stopped with an error (FAILED): " in body
        and "private" not in body
    )
    assert "OUT_OF_MEMORY" in mail["di@example.org"].get_content()
    assert "100_0, 100_1, 100_2, 100_3, 100_4" in mail["ana@example.org"].get_content()
    assert {body["rule"] for body in webhook.bodies} == {"out_of_memory"}
    assert site.values("SELECT DISTINCT type FROM alert_events WHERE rule = 'job_failed'") == [("alert.notice",)]


def test_a_refused_address_does_not_hold_up_the_others_and_pseudonyms_are_looked_up(site, mailbox):
    now = int(time.time())
    site.write("key", "0123456789abcdef")
    site.write("owners.csv", "User;Mail\n\nal;gone@example.org\nbo;b.o@example.org\ncy;-\n")
    site.write(
        "spool/1", poll([failed(n, now - 40 + n, user, f"n{n}") for n, user in enumerate(("al", "cy", "bo"), 1)], now)
    )
    site.configure('pseudonym_key_file = "key"\n' + BASE + mailbox.route + 'to_file = "owners.csv"\n').run_until_idle()
    site.run_until_idle()
    assert [to for to, _ in mailbox.mail] == ["b.o@example.org"]
    assert "job 3" in jobtide("events", "--user", "bo", "--config", site.config).out
    assert jobtide("report", "cpu-hours", "--user", "bo", "--config", site.config, "-o", "csv").out.count("u-") == 1
    assert jobtide("alerts", "send", "users", "--user", "bo", "--config", site.config).status == 0
    assert "--user" in jobtide("alerts", "send", "users", "--config", site.config).err


def test_a_full_mailbox_holds_up_only_itself_and_many_mails_share_one_reading(site, mailbox, monkeypatch):
    users = ["full", "gone", "fuller", *(f"u{n}" for n in range(30))]
    site.ingest(sacct([failed(n, T0 + n, user) for n, user in enumerate(users, 1)]))
    config, readings = load_config(site.configure(mailbox.route + TO_LOGIN).config), []
    monkeypatch.setattr(stories, "Reader", lambda lake: readings.append(lake) or Reader(lake))
    notice = {"type": "alert.notice", "rule": "job_failed", "cluster": "default", "summary": "it failed"}
    queued = [
        notice | {"event_id": user, "entity": user, "user_name": user, "display_ids": [str(n)]}
        for n, user in enumerate(users, 1)
    ]
    left = deliver_all(open_channels(config, config.route)[0], queued, site.folder)
    assert [to for to, _ in mailbox.mail] == [f"{user}@example.org" for user in users[3:]]
    for number, (_, mail) in enumerate(mailbox.mail, 4):
        assert f"story of job {number}:" in mail.get_content() and mail.get_content().count("(FAILED): ") == 1
        assert f"by {users[number - 1]}," in mail.get_content()
    assert left == ["full", "fuller"] and mailbox.tried.count("gone@example.org") == 3
    assert len(readings) == len(mailbox.sessions) == 1


def test_an_outage_does_not_count_as_a_refusal(site):
    class Scripted(Channel):
        async def send(self, alerts):
            if failure := next(answers, None):
                raise failure("no")
            sent.append(alerts[0]["entity"])
            return 1

    answers, sent = iter([JobtideError, JobtideError, Refused, Refused, None, Refused]), []
    queued = [{"type": "alert.fired", "entity": name, "summary": name} for name in "ab"]
    channel = Scripted(Route(name="ops", kind="webhook", url="unused"))
    assert deliver_all(channel, queued, site.folder, lambda: len(sent) == 2) == [] and sent == ["a", "b"]


def deliver_all(channel, alerts, folder, is_done=lambda: True):
    """Returns the entities of the alerts that are still queued."""

    async def run():
        delivery = asyncio.create_task(deliver([channel], outbox, Counters(), shutdown := Shutdown()))
        while not is_done() and outbox.length(channel.route.name):
            await asyncio.sleep(0.01)
        shutdown.set()
        await delivery

    with closing(Outbox(folder / "outbox.sqlite")) as outbox, patch.object(deliveries, "LONGEST_PAUSE", 0):
        outbox.commit({}, [(alert, [channel.route.name]) for alert in alerts])
        asyncio.run(run())
        return [each.alert["entity"] for each in outbox.waiting(channel.route.name)]


def test_an_array_that_keeps_failing_for_days_gives_one_notice_that_never_resolves():
    live = Live('[[rule]]\nname = "job_failed"\n')
    header, *rows = failing_array(6, T0, 3 * 86400).splitlines(keepends=True)
    for number, row in enumerate(rows):
        live.capture(number * 43200 + 10, header + row)
        live.wait(number * 43200 + 1000)
    assert [each for each in live.wait(30 * 86400) if each[1] == "job_failed"] == [("notice", "job_failed", 0)]
    assert not live.engine.open_counts()


@pytest.mark.parametrize(
    ("route", "message"),
    [
        ('to = "{name}@example.org"', "only field is {user_name}"),
        ('to = "a@{user_name}.org"', "before the @"),
        ('to = "a@example.org, b@example.org"', "one address"),
        ('to_file = "missing"', "cannot read"),
        ("", "needs `from`"),
    ],
)
def test_a_route_that_could_mail_the_wrong_person_is_refused(site, route, message):
    result = jobtide("alerts", "send", "users", "--config", site.configure(Mailbox(1).route + route).config)
    assert result.status == 2 and message in result.err


@pytest.mark.parametrize("line", ["{} {}", "{},{}", "{};{};", "{}\t{}", "{}: {}", '"{}","{}"', "{} = <{}>  # why"])
def test_the_file_of_addresses_as_people_write_it(site, line):
    text = "\ufeffWho gets mail\r\nuser,address\r\n\r\n" + line.format("bo", "b@example.org") + "\r\n,\r\n"
    assert read_addresses(site.write("owners", text)) == {"bo": "b@example.org"}
    with pytest.raises(JobtideError, match="line 6: bo already has another address"):
        read_addresses(site.write("owners", text + "bo c@example.org"))


def notices(live):
    live.wait(2000)
    return [(each["rule"], each["display_ids"], each["silence_id"]) for each in live.alerts]


def test_a_silenced_task_does_not_hide_the_others_even_if_the_silence_ends_during_the_wait():
    live = Live('[[rule]]\nname = "job_failed"\n')
    live.engine.set_silences([Silence("a", T0, T0 + 60, {"node": ["n0"]})])
    live.capture(20, failing_array(3, T0 + 10, 3))
    live.wait(70), live.engine.take_unsilenced()
    assert notices(live) == [("job_failed", ["100_0"], "a"), ("job_failed", ["100_1", "100_2"], None)]


def test_a_lost_node_does_not_hide_the_jobs_own_failure():
    live = Live('[[rule]]\nname = "job_failed"\n[[rule]]\nname = "job_interrupted"\n')
    live.capture(60, sacct([failed(5, T0 + 50, outcome="NODE_FAIL")]))
    live.capture(600, sacct([failed(5, T0 + 590, outcome="TIMEOUT", restarts=1)]))
    assert notices(live) == [("job_interrupted", ["5"], None), ("job_failed", ["5"], None)]
