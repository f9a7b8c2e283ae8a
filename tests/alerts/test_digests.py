"""Weekly mails with each recipient's own reports, through a real mail server that insists on TLS."""

import ssl
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from aiosmtpd.controller import Controller

from jobtide.config.settings import load_config
from jobtide.runtime.alerting import digests
from jobtide.runtime.alerting.recipients import Recipients
from scripts.kafka import free_port
from tests.alerts.test_notices import TO_LOGIN, Mailbox
from tests.support.erasure import forget
from tests.support.kit import jobtide

HEADER = "job_id,name,user_name,account,state,started_at,ended_at,cpus,cpu_seconds\n"
BILLING = """
currency = "EUR"
[[source]]
name = "polls"
tail = "spool/*"
[[rate]]
cpu_hour = 1
[[account]]
name = "bio"
parent = "science"
[[budget]]
account = "bio"
amount = 100
[[budget]]
account = "secretlab"
amount = 100
"""
TO_MANAGERS = '[[digest]]\nroute = "users"\nto = "managers"\nmanagers = { science = "meg", empty = "max" }\n'
TO_USERS = '[[digest]]\nroute = "users"\nto = "users"\nreports = "charges"\n'


def history(day):
    """Each job has ten CPUs. The last one shows that the lake's data has gone on."""
    rows = [
        (1, "fold", "ana", "bio", 2, 3600),
        (2, "=big\x1b", "bo", "bio", 3, 0),
        (3, "secret", "cy", "secretlab", 4, 0),
    ]
    text = "".join(
        f"{n},{name},{user},{account},COMPLETED,{day} 09:00,{day} {9 + hours}:00,10,{used}\n"
        for n, name, user, account, hours, used in rows
    )
    return f"{HEADER}{text}4,later,di,secretlab,COMPLETED,{day + timedelta(40)} 09:00,{day + timedelta(40)} 10:00,1,0\n"


@pytest.fixture
def secure(tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=mail -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    (context := ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)).load_cert_chain(certificate, key)
    box = Mailbox(port := free_port())
    box.route = box.route.replace("smtp:", "smtp+starttls:") + f'ca_file = "{certificate}"\n{TO_LOGIN}'
    server = Controller(box, "127.0.0.1", port, ready_timeout=60, tls_context=context, require_starttls=True)
    server.start()
    yield box
    server.stop()


def test_each_recipient_gets_only_their_own_and_only_once(site, secure):
    """It is always about noon in the chosen zone, so that no week ends during the test."""
    hours = 12 - (now := datetime.now(UTC)).hour
    today = (now + timedelta(hours=hours)).date()
    zone, wednesday = f"Etc/GMT{-hours:+}", today - timedelta(today.weekday() + 5)
    site.configure(BILLING + secure.route + f'tz = "{zone}"\n' + TO_MANAGERS + TO_USERS)
    site.ingest(history(wednesday).replace(str(wednesday + timedelta(40)), str(today)), options=("--tz", zone))
    for _ in range(2):
        site.run_until_idle()
    assert sorted(to.partition("@")[0] for to, _ in secure.mail) == ["ana", "bo", "cy", "meg"]
    bodies = {to.partition("@")[0]: mail.get_content() for to, mail in secure.mail}
    assert "Total: 50.00" in bodies["meg"] and "50.0%" in bodies["meg"] and "secret" not in bodies["meg"]
    assert "Total: 20.00" in bodies["ana"] and " bo " not in bodies["ana"] and "Budgets" not in bodies["ana"]
    assert not site.values("FROM alert_events")


def test_a_preview_has_the_week_of_the_sites_zone_and_the_worst_job_first(site):
    route = Mailbox(1).route + TO_LOGIN
    site.configure(BILLING.replace("tail", 'tz = "Asia/Tokyo"\ntail') + route + TO_MANAGERS)
    site.ingest(history(datetime(2025, 3, 5).date()), options=("--tz", "Asia/Tokyo"))
    printed = jobtide("alerts", "digest", "--at", "2025-03-09T16:00", "--user", "meg", "--config", site.config).out
    assert "Subject: Cluster use from 3 March 2025 to 9 March 2025" in printed and "in Asia/Tokyo" in printed
    wasteful = printed.partition("The most wasteful jobs")[2].splitlines()
    assert [line.split()[1:3] for line in wasteful[2:4]] == [["2", "bo"], ["1", "ana"]]
    earlier = jobtide("alerts", "digest", "--at", "2025-03-09T14:00", "--config", site.config).out
    assert "to 2 March 2025" in earlier and "Use and cost" not in earlier


@pytest.mark.parametrize(
    ("section", "words"),
    [
        ('route = "mail"\nto = "users"', "no route"),
        ('route = "users"\nto = "managers"', "name the managers"),
        ('route = "users"\nto = "meg"', "list of mail addresses"),
        ('route = "users"\nto = "users"\nreports = "nodes"', "only to addresses"),
    ],
)
def test_a_mistake_in_the_section_is_named(site, section, words):
    site.configure(f"{Mailbox(1).route}{TO_LOGIN}[[digest]]\n{section}")
    assert words in jobtide("alerts", "digest", "--config", site.config).err


def test_a_user_gets_their_own_budget_and_no_other(site):
    own = '[[budget]]\naccount = "bio"\nuser = "ana"\ncpu_hours = 80\n'
    site.configure(BILLING + own + Mailbox(1).route + TO_LOGIN + TO_USERS.replace('"charges"', '"budgets"'))
    site.ingest(history(datetime(2025, 3, 5).date()))
    printed = jobtide("alerts", "digest", "--at", "2025-03-11", "--config", site.config).out
    assert printed.count("Subject:") == 1 and "25.0%" in printed and "secretlab" not in printed


def test_a_new_recipient_gets_the_last_period_and_the_others_nothing_again(site):
    site.ingest(history(datetime(2025, 3, 5).date()))
    marks, now = {}, datetime(2025, 3, 11, tzinfo=UTC)

    def sent(managers, addresses):
        sections = f'[[digest]]\nroute = "users"\nto = "managers"\nmanagers = {{ science = {managers} }}\n'
        site.configure(f'{BILLING}{Mailbox(1).route}{TO_LOGIN}{sections}[[digest]]\nroute = "users"\nto = {addresses}')
        batches = digests.due(load_config(site.config), marks.get, now)
        marks.update(pair for batch in batches for pair in batch.mark.items())
        return [mail["owner"] or mail["address"] for batch in batches for mail in batch.mails]

    assert sent(["meg"], ["a@example.org"]) == ["meg", "a@example.org"]
    assert sent(["meg", "max"], ["b@example.org", "a@example.org"]) == ["max", "b@example.org"]


def test_someone_who_was_forgotten_gets_no_mail(site):
    site.configure(BILLING + Mailbox(1).route + TO_LOGIN + TO_USERS).ingest(history(datetime(2025, 3, 5).date()))
    forget(site, "bo")
    assert jobtide("alerts", "digest", "--at", "2025-03-11", "--config", site.config).out.count("Subject:") == 2
    [route] = load_config(site.configure(Mailbox(1).route + TO_LOGIN).config).route
    assert [Recipients(route, None).address_of(name) for name in ("bo", "u-" + "a" * 16)] == ["bo@example.org", None]
