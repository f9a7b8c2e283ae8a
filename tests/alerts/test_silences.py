"""Silences and negated patterns."""

import json
import re
import time
import tomllib

import pytest

from jobtide.alerts.match import compile_match
from jobtide.alerts.silence import Silence
from jobtide.core.privacy import pseudonym
from tests.support.faults import failed, node_poll
from tests.support.kit import jobtide, wait_for
from tests.support.live_alerts import Live
from tests.support.simulation import T0, poll, sacct

BASE = 'flush = "1h"\n[[source]]\nname = "pages"\ntail = "spool/*"\ntz = "UTC"\n'
NODES = ("gpu01", "gpu02", "gpu10", "cpu01")


def show(site, at, *down):
    site.write(f"spool/{at}", node_poll(at, **{name: ("DOWN", "fan", at) if name in down else None for name in NODES}))


def silence(site, *options, status=0):
    result = jobtide("alerts", "silence", "--config", site.config, "-o", "json", *options)
    assert result.status == status, result.err
    return json.loads(result.out) if result.out else result.err


def test_only_what_is_still_open_afterwards_is_sent_and_only_once(site, webhook):
    site.configure(BASE + webhook.route)
    now = int(time.time())
    [added] = silence(site, "--rule", "node_*", "--match", "node=GPU[01-02]", "--for", "1h", "--reason", "new fans")
    assert silence(site, "--list") == [added] and added["reason"] == "new fans"
    show(site, now - 100)
    show(site, now - 80, *NODES[:3])
    site.run_until_idle()
    show(site, now - 60, "gpu02", "gpu10")
    site.run_until_idle()
    assert webhook.story() == [("alert.fired", "gpu10")]
    stored = site.values("SELECT type, subject FROM alert_events WHERE silence_id IS NOT NULL ORDER BY ALL")
    assert stored == [("alert.fired", "gpu01"), ("alert.fired", "gpu02"), ("alert.resolved", "gpu01")]
    running = site.start()
    silence(site, "--remove", added["id"])
    wait_for(lambda: len(webhook.bodies) == 2)
    site.stop(running)
    show(site, now - 40, "gpu10")
    site.run_until_idle()
    assert webhook.story()[1:] == [("alert.fired", "gpu02"), ("alert.resolved", "gpu02")]
    assert site.values("SELECT count(*) FROM alert_events WHERE type = 'alert.fired'") == [(3,)]


def test_a_silence_on_a_login_works_with_pseudonyms_and_does_not_reveal_it(site, webhook):
    now, key = int(time.time()), "0123456789abcdef"
    silence(site.configure(BASE), "--match", "user_name=yorick", "--for", "1h", "--reason", "Yorick's tests")
    site.configure(f'pseudonym_key_file = "key"\n{BASE}{webhook.route}').write("key", key)
    site.ingest(sacct([failed(9, T0, "xena")]), options=("--tz", "UTC", "--config", site.config))
    silence(site, "--match", "user_name=Zelda", "--for", "1h", "--reason", "zelda knows")
    [by_subject] = silence(site, "--match", "subject=xena,gpu01", "--for", "1h")
    assert by_subject["match"] == f"subject={pseudonym('xena', key.encode())},gpu01"
    assert "can match no login" in silence(site, "--match", "user_name=z*", "--for", "1h", status=2)
    users = enumerate(("yorick", "zelda", "bo"), 1)
    site.write("spool/1", poll([failed(n, now - 9, user, outcome="OUT_OF_MEMORY") for n, user in users], now))
    site.run_until_idle()
    assert [body["display_ids"] for body in webhook.bodies] == [["3"]]
    shown = json.dumps(silence(site, "--list")).encode() + (site.lake / "state" / "alerts.sqlite").read_bytes()
    assert not re.search(rb"(?i)yorick|zelda|xena", shown)


def held(live):
    return [(alert["subject"], alert["silence_id"]) for alert in live.alerts if alert["type"] == "alert.fired"]


def test_a_planned_silence_covers_only_its_period_and_a_second_one_extends_it():
    live = Live()
    live.engine.set_silences([Silence("a", T0 + 100, T0 + 200, {}), Silence("b", T0 + 190, T0 + 300, {"node": ["n2"]})])
    released = {}
    for at in range(0, 400, 20):
        live.nodes(
            at,
            **{
                f"n{n}": ("DOWN", "fan", T0 + since) if at >= since else None
                for n, since in enumerate((40, 120, 140, 220))
            },
        )
        released |= dict.fromkeys(live.engine.take_unsilenced(), at)
    assert held(live) == [("n0", None), ("n1", "a"), ("n2", "a"), ("n3", None)]
    assert released == {live.alerts[1]["entity"]: 200, live.alerts[2]["entity"]: 300}


def test_a_silenced_subject_does_not_silence_those_that_it_would_be_merged_with():
    live = Live('[[rule]]\nname = "node_down"\nmerge = []\n')
    live.engine.set_silences([Silence("a", T0, T0 + 900, {"node": ["n1"]})])
    live.nodes(0, n1=None, n2=None, n3=None)
    live.nodes(20, **dict.fromkeys(("n1", "n2", "n3"), ("DOWN", "fan", T0 + 20)))
    live.wait(40)
    assert held(live) == [("n1", "a"), ("n2, n3", None)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--rule node_dwon --for 1h", "did you mean 'node_down'"),
        ("--match nod=a --for 1h", "did you mean 'node'"),
        ("--match gpu01 --for 1h", "FIELD=PATTERN"),
        ("--match node=gpu[01-08 --for 1h", "not closed"),
        ("--match severity=crit --for 1h", "no severity"),
        ("--rule node_down", "--for or --until"),
        ("--until 2020-01-01", "end in the future"),
        ("--for 400d", "a year at most"),
        ("--remove abc", "no silence 'abc'"),
        ("--list --for 1h", "either --list"),
    ],
)
def test_a_silence_that_could_not_work_is_refused(site, options, message):
    assert message in silence(site.configure(BASE), *options.split(), status=2)


@pytest.mark.parametrize("condition", ['not_like = "*maint*"', 'not = { like = "*MAINT*" }', 'not = ["*MAINT*", "x"]'])
def test_a_negated_pattern(condition):
    match = compile_match(tomllib.loads(f'type = "node"\nreason = {{ {condition} }}'))
    reasons = ("planned MAINTENANCE", "fan", None)
    assert [match({"type": "node.seen", "reason": reason}) for reason in reasons] == [False, True, True]
