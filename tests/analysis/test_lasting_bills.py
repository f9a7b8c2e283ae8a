"""Pseudonyms, erasure and retention change no price and refill no budget, and no statement is lost unnoticed."""

import shutil
import time
from datetime import UTC, datetime
from decimal import Decimal
from types import SimpleNamespace

import pytest

from jobtide.lake import forgotten, statements
from jobtide.model.forgotten import Forgotten
from tests.support.billing import columns, run, total
from tests.support.erasure import forget, traces
from tests.support.kit import jobtide

HEADER = "JobID|User|Account|JobName|State|Submit|Start|End|AllocTRES\n"
KEY = 'pseudonym_key_file = "key"\n'
MARCH = datetime(2025, 3, 3, tzinfo=UTC).timestamp()


def job(number, user, name="fold", hours=1, at=MARCH, state="COMPLETED", account="bio"):
    start, end = (datetime.fromtimestamp(each, UTC).strftime("%FT%T") for each in (at, at + hours * 3600))
    return f"{number}|{user}|{account}|{name}|{state}|{start}|{start}|{end}|cpu=4,gres/gpu=1\n"


def land(site, *jobs):
    site.ingest(HEADER + "".join(jobs), options=("--tz", "UTC", "--config", site.config))


def rates(match, name="special"):
    return f'[[rate]]\nname = "{name}"\nmatch = {match}\ngpu_hour = 1\n[[rate]]\ngpu_hour = 100\n'


def charged(site, *options):
    return total(run(site, "report", "charges", *options)[0])


def close(site, month, status=0):
    return run(site, "statement", "close", month, status=status)


JOBS = [
    job(1, "zelda", "course-1", 1),
    job(2, "zelda", "thesis", 2),
    job(3, "ulla", "course-2", 4),
    job(4, "link", "fold", 8, state="CANCELLED by zelda"),
]
# The hours that each condition fits, of the 15 above.
MATCHES = {
    '{ user_name = "Zelda" }': 1 + 2,
    '{ user_name = { not = ["zelda", "link"] } }': 4,
    '{ user_name = { like = "ze*" } }': 1 + 2,
    '{ user_name = { like = "u*" } }': 4,
    '{ ended_by = "zelda" }': 8,
    '{ name = { like = "course-*" } }': 1 + 4,
    '{ name = { not = "thesis" }, user_name = ["zelda", "link"] }': 1 + 8,
    "{ name = { known = false } }": 0,
}


def price(hours):
    return hours + (15 - hours) * 100


def test_forgetting_changes_no_price_nor_does_a_replay_or_a_backup(site, tmp_path):
    land(site.configure("".join(map(rates, MATCHES))), *JOBS)
    forget(site, "zelda")
    assert not traces(site.lake, "zelda", "thesis")
    for match, hours in MATCHES.items():
        assert charged(site.configure(rates(match))) == price(hours), match
    site.configure(rates('{ name = { like = ["course-*", "lab-*"] } }'))
    for command in ("backup", "replay"):
        assert jobtide(command, tmp_path / command, "--lake", site.lake).status == 0
        assert charged(site, "--lake", tmp_path / command) == price(1 + 4)


def test_a_rate_on_a_login_outlasts_an_erasure_that_did_not_know_it(site):
    site.ingest(HEADER + "".join(JOBS), options=("--tz", "UTC"))
    forget(site, "zelda")
    site.configure(rates('{ user_name = "zelda" }', "Zelda's grant"))
    assert total(close(site, "2025-03")[0]) == charged(site) == price(1 + 2)
    assert not traces(site.lake, "zelda", "Zelda")


def test_an_erasure_that_would_change_prices_asks_for_the_config(site):
    land(site.configure(rates('{ name = "thesis" }')), *JOBS)
    result = jobtide("forget", "zelda", "--yes", "--lake", site.lake)
    assert (result.status, "give the --config" in result.err, charged(site)) == (2, True, price(2))


def test_closing_asks_on_a_terminal_and_its_pages_are_private(site, monkeypatch, tmp_path):
    land(site.configure("[[rate]]\ngpu_hour = 1\n"), *JOBS)
    terminal, answers = SimpleNamespace(isatty=lambda: True), iter([False, True])
    monkeypatch.setattr("jobtide.cli.statement.sys", SimpleNamespace(stdin=terminal, stdout=terminal))
    monkeypatch.setattr("typer.confirm", lambda *_, **__: next(answers))
    for status in (1, 0):
        assert jobtide("statement", "close", "2025-03", "--config", site.config).status == status
    assert jobtide("statement", "show", "2025-03", "--pages", tmp_path / "pages", "--lake", site.lake).status == 0
    assert [path.stat().st_mode & 0o077 for path in (tmp_path / "pages", *tmp_path.glob("pages/*"))] == [0, 0]


def test_a_closed_month_is_still_adjusted_at_the_persons_rate(site):
    land(site.configure(rates('{ user_name = "zelda", name = "thesis" }', "for zelda")), *JOBS)
    close(site, "2025-03")
    forget(site.configure("[[rate]]\ngpu_hour = 100\n"), "zelda")
    land(site, job(2, "zelda", "thesis", 5))
    assert total(close(site, "2025-04")[0]) == 5 - 2
    assert not traces(site.lake, "zelda")


def test_a_rate_fits_a_login_that_has_a_pseudonym_and_never_shows_it(site):
    site.write("key", "secret")
    land(site.configure(KEY + rates('{ user_name = ["zelda", "impa"] }', "zelda-grant")), *JOBS)
    assert total(close(site, "2025-03")[0]) == charged(site) == price(1 + 2)
    commands = (["report", "charges", "--by", "rate"], ["report", "charges", "--sql"], ["statement", "show", "2025-03"])
    shown = "".join(
        result.out + result.err for result in (jobtide(*each, "--config", site.config) for each in commands)
    )
    assert "names a user who has no job" in shown and "other rates" not in shown
    assert "zelda" not in shown and "impa" not in shown and not traces(site.lake / "statements", "zelda", "impa")
    forget(site, "zelda")
    lines, warnings = close(site, "2025-04")
    assert (lines, "have changed" in warnings, charged(site)) == ([], False, price(1 + 2))
    site.configure(KEY + rates('{ user_name = { like = "ze*" } }'))
    assert "list the logins" in run(site, "report", "charges", status=2)[1]


def test_a_statement_that_an_erasure_overtakes_is_drawn_up_again(site, monkeypatch):
    land(site.configure(rates('{ user_name = "zelda" }')), *JOBS)
    write_header = statements.write_header

    def forget_first(*arguments):
        monkeypatch.undo()
        forget(site, "zelda")
        write_header(*arguments)

    monkeypatch.setattr(statements, "write_header", forget_first)
    assert total(close(site, "2025-03")[0]) == price(1 + 2)
    assert not traces(site.lake, "zelda")


def test_no_month_is_closed_after_half_an_erasure(site, monkeypatch):
    land(site.configure("[[rate]]\ngpu_hour = 1\n"), *JOBS)
    with monkeypatch.context() as patch:
        patch.setattr("jobtide.operations.forget.erase_from_ledger", lambda _: None)
        forget(site, "zelda", status=1)
    assert "run `jobtide forget` again" in close(site, "2025-03", status=1)[1]


def test_a_reader_who_may_not_see_who_is_forgotten_gets_the_same_price(site, monkeypatch):
    land(site.configure(rates('{ user_name = "zelda" }')), *JOBS)
    forget(site, "zelda")
    monkeypatch.setattr(forgotten, "if_readable", lambda _: Forgotten())
    assert charged(site) == price(1 + 2)


def test_a_lost_last_statement_is_noticed_and_stays_in_the_backup(site, tmp_path):
    land(site.configure("[[rate]]\ngpu_hour = 1\n"), *JOBS)
    close(site, "2025-03")

    def command(*words):
        return jobtide(*words, "--lake", site.lake)

    assert command("backup", tmp_path / "copy").status == 0
    shutil.rmtree(site.lake / "statements")
    forget(site, "zelda")
    for words in (["verify"], ["backup", tmp_path / "copy"], ["statement", "show", "2025-03"]):
        result = command(*words)
        assert (result.status, "missing" in result.out + result.err) == (1, True), words
    assert "is missing" in close(site, "2025-03", status=1)[1]
    shutil.copytree(tmp_path / "copy" / "statements", site.lake / "statements")
    land(site)
    assert command("backup", tmp_path / "copy").status == 0
    assert not traces(site.lake, "zelda") and not traces(tmp_path / "copy", "zelda")
    shutil.rmtree(site.lake / "statements")
    assert command("verify", "--forget").status == 0
    close(site.configure("[[rate]]\ngpu_hour = 2\n"), "2025-03")
    assert command("backup", tmp_path / "copy").status == 1
    assert total(run(site, "statement", "show", "2025-03", "--lake", tmp_path / "copy")[0]) == 15


@pytest.mark.parametrize("keep", ["keep_jobs", "keep_events"])
def test_retention_refills_no_budget(site, tmp_path, keep):
    midnight = (time.time() // 86400 - 60) * 86400
    old = HEADER + job(1, "zelda", "thesis", 10, midnight - 4 * 3600)
    since = datetime.fromtimestamp(midnight + 3600, UTC).isoformat()
    config = rates('{ name = "thesis" }') + '[[budget]]\naccount = "science"\namount = 1000\n'
    config += f'[[budget]]\naccount = "bio"\ngpu_hours = 20\nsince = {since}\n'
    captured = f"captured {midnight + 86400:.0f}\n"
    site.ingest(captured + "Cluster|Account|Par Name|User|Descr\ndefault|bio|science||\n", options=("--tz", "UTC"))
    site.ingest(captured + old, options=("--tz", "UTC"))
    land(site.configure(config), job(2, "link", at=midnight + 55 * 86400))

    def used(*options):
        found = columns(site, "account used", "report", "budgets", *options)
        return sorted((account, Decimal(amount)) for account, amount in found)

    expected = [("bio", 5 + 1), ("science", 10 + 100)]
    assert used() == expected
    land(site.configure(f'{keep} = "30d"\n{config}'))
    assert site.values("SELECT job_id FROM jobs") == [("2",)] and used() == expected
    assert used("--by", "day") == [("bio", 1), ("bio", 5), ("science", 4), ("science", 6), ("science", 100)]
    month = datetime.fromtimestamp(midnight, UTC).strftime("%Y-%m")
    assert "retention has removed them: 1 of" in run(site, "statement", "close", month, "--preview")[1]
    assert not traces(site.lake / "expired_use", "zelda", "thesis")
    for command in ("backup", "replay"):
        assert jobtide(command, tmp_path / command, "--lake", site.lake).status == 0
        assert used("--lake", tmp_path / command) == expected
    land(site, job(1, "zelda", "thesis", 11, midnight - 4 * 3600))
    assert used() == [("bio", 6 + 1), ("science", 11 + 100)]
    assert jobtide("verify", "--lake", site.lake).status == 0


def test_an_undone_import_leaves_a_budget_after_its_jobs_have_expired(site):
    def used():
        return [Decimal(amount) for (amount,) in columns(site, "used", "report", "budgets")]

    site.configure('keep_jobs = "30d"\n[[budget]]\naccount = "bio"\ngpu_hours = 100\n[[rate]]\ngpu_hour = 1')
    land(
        site,
        job(1, "zelda", hours=2),
        job(2, "link", hours=4, state="RUNNING").replace("2025-03-03T04:00:00", "Unknown"),
    )
    land(site, job(2, "link", hours=4))
    land(site, job(3, "link", hours=8))
    assert not site.values("FROM jobs") and used() == [2 + 4 + 8]
    for number, left in ((2, 2 + 4), (0, 4)):
        assert jobtide("undo", site._rows("imports")[number]["id"], "--yes", "--config", site.config).status == 0
        assert used() == [left]
        land(site)
        assert not site.values("FROM jobs") and used() == [left]
    assert "retention has removed them: 1 of" in run(site, "statement", "close", "2025-03", "--preview")[1]


def test_a_rate_on_a_login_closes_no_month_without_the_key_of_the_lake(site):
    site.write("key", "a long enough secret for pseudonyms")
    land(site.configure(KEY), job(1, "zelda"))
    site.configure(rates('{ user_name = "zelda" }'))
    assert "key" in close(site, "2025-03", status=2)[1] and not site.lake.joinpath("statements", "2025-03").exists()
