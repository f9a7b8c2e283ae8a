"""Closed months: they never change, and with their adjustments they equal the charges computed afresh."""

import random
import shutil
from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from selectolax.lexbor import LexborHTMLParser

from tests.support.billing import columns, land, row, run, total
from tests.support.kit import jobtide
from tests.support.simulation import T0, Attempt, controller_log, polls, sacct

RATES = 'currency = "EUR"\n[[rate]]\nmatch = { state = "NODE_FAIL" }\ngpu_hour = 0\n[[rate]]\ngpu_hour = 1.5\n'
LINE = "account kind period job_id charge"
JOB = ("11-03T09", "11-03T11")


def close(site, month, *options, status=0):
    return run(site, "statement", "close", month, *options, status=status)


def lines(site, month, *options, names=LINE):
    return columns(site, names, "statement", "show", month, *options)


@pytest.fixture
def november(site):
    land(site, row(1, *JOB), row(2, "11-30T22", "12-01T03", account="art"))
    totals, _ = close(site.configure(RATES), "2025-11")
    assert [(each["account"], each["charge"]) for each in totals] == [("art", "6.00"), ("bio", "6.00")]
    return site


DECEMBER = ("art", "usage", "2025-12", "2", "9.00")


def test_what_is_learnt_later_is_an_adjustment_that_names_its_job(november):
    before = run(november, "statement", "show", "2025-11")
    land(november, row(1, *JOB, account="chem"), row(3, *JOB))
    close(november, "2025-12")
    assert run(november, "statement", "show", "2025-11") == before
    assert lines(november, "2025-12", names=f"{LINE} note") == [
        (*DECEMBER, ""),
        ("bio", "adjustment", "2025-11", "1", "-6.00", "job 1: moved to chem"),
        ("bio", "adjustment", "2025-11", "3", "6.00", "job 3: not charged before"),
        ("chem", "adjustment", "2025-11", "1", "6.00", "job 1: moved from bio"),
    ]
    close(november, "2026-01")
    assert lines(november, "2026-01") == []


def test_a_job_that_later_fails_with_its_node_is_refunded_for_the_closed_month(site):
    land(site, row(1, "11-30T22", None, state="RUNNING"), row(2, "12-01T01", "12-01T02", "cpu=1"))
    close(site.configure(RATES), "2025-11")
    land(site, row(1, "11-30T22", "12-01T03", state="NODE_FAIL"))
    close(site, "2025-12")
    assert lines(site, "2025-11") == [("bio", "usage", "2025-11", "1", "6.00")]
    refund = ("bio", "adjustment", "2025-11", "1", "-6.00", "job 1: now priced by rate 1")
    assert lines(site, "2025-12", names=f"{LINE} note")[-1] == refund


def test_new_rates_do_not_reach_a_closed_month_unless_asked(november):
    november.configure(RATES.replace("1.5", "2"))
    land(november, row(3, *JOB))
    assert "rates for 2025-11 have changed" in close(november, "2025-12")[1]
    assert lines(november, "2025-12") == [(*DECEMBER[:4], "12.00"), ("bio", "adjustment", "2025-11", "3", "6.00")]
    assert "the statements for 2025-11 have other rates" in run(november, "report", "charges")[1]
    close(november, "2026-01", "--reprice")
    assert lines(november, "2026-01", names="job_id charge") == [("2", "2.00"), ("1", "2.00"), ("3", "2.00")]
    assert "rates" not in close(november, "2026-02")[1] + run(november, "report", "charges")[1]
    assert lines(november, "2026-02") == []


def test_a_later_price_with_a_date_changes_nothing_earlier(november):
    november.configure(
        RATES.replace(
            "[[rate]]\ngpu_hour = 1.5", "[[rate]]\nsince = 2025-12-01\ngpu_hour = 2\n[[rate]]\ngpu_hour = 1.5"
        )
    )
    assert "rates" not in close(november, "2025-12")[1]
    assert lines(november, "2025-12") == [(*DECEMBER[:4], "12.00")]


def test_retention_refunds_nothing(site):
    job = Attempt(1, T0, T0 + 10, T0 + 2 * 86400, gpus={"g1": [0]})
    site.ingest(polls([job], 20, 50), options=("--tz", "UTC"))
    site.ingest(sacct([job]))
    close(site.configure(RATES), "2025-03")
    before = run(site, "statement", "show", "2025-03")
    site.write("empty.txt", "")
    site.configure(f'keep_events = "100d"\n{RATES}[[source]]\nname = "a"\ntail = "empty.txt"').run_until_idle()
    assert site.values("SELECT count(*), count(*) FILTER (type = 'job.seen') FROM job_events") != [(0, 0)]
    close(site, "2025-04")
    assert (run(site, "statement", "show", "2025-03"), lines(site, "2025-04")) == (before, [])


def test_an_attempt_that_gets_its_final_key_later_is_not_charged_twice(site):
    job = Attempt(1, T0, T0 + 10, T0 + 3610)
    site.ingest(controller_log([job]).partition("\n")[2])
    close(site.configure("[[rate]]\ncpu_hour = 1"), "2025-03")
    site.ingest(sacct([job]))
    close(site, "2025-04")
    assert "~" in lines(site, "2025-03", names="run_key")[0][0]
    assert [total(run(site, "statement", "show", month)[0]) for month in ("2025-03", "2025-04")] == [4, 0]


def test_backup_and_replay_keep_the_statements(november, tmp_path):
    shown = jobtide("statement", "show", "2025-11", "--lake", november.lake)
    for command in ("backup", "backup", "replay"):
        assert jobtide(command, tmp_path / command, "--lake", november.lake).status == 0
        assert jobtide("statement", "show", "2025-11", "--lake", tmp_path / command) == shown
    close(november, "2025-12", "--lake", tmp_path / "replay")
    assert lines(november, "2025-12", "--lake", tmp_path / "replay") == [DECEMBER]


@pytest.mark.parametrize("harm", [lambda folder: (folder / "lines.parquet").write_bytes(b"x"), shutil.rmtree])
def test_a_damaged_or_lost_statement_is_named_and_stops_the_next(november, harm):
    close(november, "2025-12")
    harm(november.lake / "statements" / "2025-11")
    result = jobtide("verify", "--repair", "--lake", november.lake)
    assert (result.status, "statements/2025-11" in result.out) == (1, True)
    assert "copy it back from a backup" in close(november, "2026-01", status=1)[1]
    assert lines(november, "2025-12") == [DECEMBER]


def test_what_is_refused(november):
    assert "already closed" in close(november, "2025-11", status=1)[1]
    assert "is not over" in close(november, f"{datetime.now(UTC).year + 1}-01", status=1)[1]
    assert "other statements are in UTC" in close(november, "2025-12", "--tz", "Asia/Tokyo", status=2)[1]
    assert "expected a month" in close(november, "../2025-12", status=2)[1]
    assert "2025-10 is not closed" in run(november, "statement", "show", "2025-10", status=1)[1]
    assert "no [[rate]]" in close(november.configure(""), "2025-12", status=2)[1]
    assert columns(november, "month charge", "statement", "list") == [("2025-11", "12.00")]


def test_closing_warns_of_gaps_and_inferred_endings(site):
    gone, staying = Attempt(1, T0, T0 + 10, T0 + 100, gpus={"g1": [0]}), Attempt(2, T0, T0 + 10, T0 + 9000)
    early = polls([gone, staying], 20, 50, 80)
    site.ingest(early + f"captured {T0 + 110}\nslurm_load_jobs error: Unable to contact\n" + polls([staying], 500, 530))
    warnings = close(site.configure(RATES), "2025-03")[1]
    assert "the month includes a gap" in warnings and "only inferred: 1 of the attempts" in warnings
    assert run(site, "statement", "show", "2025-03")[1] == warnings


def test_each_account_has_a_page_on_which_text_stays_text(site):
    land(site, row(1, *JOB, account="../<b>x", user="<i>u"), row(2, *JOB), row(3, *JOB, account="=cmd"))
    close(site.configure(RATES + '[[account]]\nname = "bio"\nparent = "science"\ndescription = "<u>Life"'), "2025-11")
    site.configure(RATES)
    assert lines(site, "2025-11", "--account", "science") == [("bio", "usage", "2025-11", "2", "6.00")]
    assert ("'=cmd",) in lines(site, "2025-11", names="account")
    run(site, "statement", "show", "2025-11", "--pages", site.folder / "out")
    pages = [LexborHTMLParser(path.read_text()) for path in sorted((site.folder / "out").iterdir())]
    assert sorted(page.css_first("h1").text().partition(": ")[2] for page in pages) == ["../<b>x", "=cmd", "bio"]
    assert all(page.css_first(".total").text() == "Total: 6.00 EUR" and not page.css("b, i, u") for page in pages)
    assert all("1.5 per GPU-hour" in page.text() for page in pages)
    whole = jobtide("statement", "show", "2025-11", "--output", "html", "--lake", site.lake).out
    assert len(LexborHTMLParser(whole).css("section")) == 3


@pytest.mark.parametrize("seed", range(4))
def test_statements_and_adjustments_equal_the_charges_computed_afresh(site, seed):
    chance, months, zone = random.Random(seed), ["2025-09", "2025-10", "2025-11", "2025-12"], ("--tz", "Europe/Paris")
    site.configure(
        '[[rate]]\nmatch = { state = "NODE_FAIL" }\ncpu_hour = 0\n'
        '[[rate]]\nmatch = { account = "art" }\nsince = 2025-10-17T11:00:00\ncpu_hour = 0.0137\n'
        '[[rate]]\nmatch = { account = { not = "art" } }\ncpu_hour = 0.0071\ngpu_hour = 0.333\ngib_hour = 0.0003\n'
    )
    jobs = {}
    for job in range(1, 120):
        start = datetime(2025, 9, 2, tzinfo=UTC).timestamp() + chance.randrange(95 * 86400)
        end = start + chance.choice([7, 500, 20 * 86400]) + chance.randrange(100)
        times = [datetime.fromtimestamp(at, UTC).strftime("%m-%dT%H:%M:%S") for at in (start, end)]
        jobs[job] = (
            *times,
            f"cpu={chance.randint(1, 9)},gres/gpu={chance.randint(0, 2)},mem={chance.randint(1, 999)}M",
        )
    billed = Counter()
    for count, month in enumerate(months, 1):
        facts = {"account": ["art", "bio", "chem"], "state": ["COMPLETED", "COMPLETED", "NODE_FAIL"], "user": "uv"}
        chosen = chance.sample(sorted(jobs), 60)
        land(
            site,
            *(row(job, *jobs[job], **{name: chance.choice(each) for name, each in facts.items()}) for job in chosen),
        )
        totals, _ = close(site, month, *zone)
        shown, _ = run(site, "statement", "show", month)
        assert total(shown) == total(totals)
        assert count == 1 or any(line["kind"] == "adjustment" for line in shown)
        for line in shown:
            billed[line["account"], line["period"]] += Decimal(line["charge"] or 0)
        until = months[count] if count < len(months) else "2026-01"
        afresh, _ = run(site, "report", "charges", "--by", "account,month", "--until", until, *zone)
        assert +billed == +Counter({(each["account"], each["month"]): Decimal(each["charge"] or 0) for each in afresh})
        assert min(billed.values()) >= 0


def test_a_preview_shows_the_adjustments_so_far_and_stores_nothing(november):
    land(november, row(3, *JOB))
    shown, _ = close(november, f"{datetime.now(UTC).year + 1}-01", "--preview")
    assert [(line["kind"], line["job_id"], line["charge"]) for line in shown] == [("adjustment", "3", "6.00")]
    assert columns(november, "month", "statement", "list") == [("2025-11",)]


def test_closing_warns_of_names_that_no_job_has_and_of_a_job_in_two_clusters(site):
    for cluster in ("a", "b"):
        land(site, row(1, *JOB), options=("--cluster", cluster, "--force"))
    site.configure('[[rate]]\nmatch = { partition = "gpus" }\ncpu_hour = 1\n[[rate]]\ngpu_hour = { a100 = 2, "*" = 1 }')
    warnings = close(site, "2025-11", "--accept-findings")[1]
    for part in ("'gpus', which no job", "gres_type 'a100'", "type of GPU, as it is unknown: 2", "clusters a and b"):
        assert part in warnings
    assert "no line for nobody" in run(site, "statement", "show", "2025-11", "--account", "nobody")[1]
