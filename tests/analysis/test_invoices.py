"""Credits and fees, the summary that opens a statement, and budgets that renew."""

import pytest

from tests.analysis.test_statements import JOB, RATES, close, lines
from tests.support.billing import columns, land, row, run
from tests.support.kit import jobtide
from tests.support.pages import text_of

TREE = """
[[account]]
name = "science"
cost_centre = 4711
[[account]]
name = "bio"
parent = "science"
[[account]]
name = "chem"
parent = "science"
cost_centre = "C-2"
"""
ENTRY = "account kind period user_name charge note"


@pytest.fixture
def used(site, monkeypatch):
    """Each job costs 6.00."""
    monkeypatch.setenv("SUDO_USER", "olga")
    land(site, row(1, *JOB), row(2, *JOB, user="bo"), row(3, *JOB, user="bo", account="chem"))
    return site.configure(RATES + TREE)


def enter(site, *arguments, reason="outage"):
    return jobtide(*arguments, "--reason", reason, "--config", site.config)


def test_each_entry_is_in_exactly_one_statement_and_is_never_adjusted(used):
    assert enter(used, "credit", "BIO", "2.5").status == 0
    totals, _ = close(used, "2025-11")
    assert [(each["account"], each["charge"], each["credits_and_fees"]) for each in totals] == [
        ("bio", "9.50", "-2.50"),
        ("chem", "6.00", ""),
    ]
    assert lines(used, "2025-11", names=ENTRY)[2] == ("bio", "credit", "2025-11", "olga", "-2.50", "outage")
    enter(used, "fee", "science", "100", reason="storage")
    close(used, "2025-12")
    close(used, "2026-01")
    assert lines(used, "2025-12", names=ENTRY) == [("science", "fee", "2025-12", "olga", "100.00", "storage")]
    assert lines(used, "2026-01") == []


@pytest.mark.parametrize(
    ("account", "amount", "words"),
    [
        ("bio", "5.00", "entered already"),
        ("boi", "5", "did you mean"),
        *(("bio", each, "above 0") for each in ("1,500", "0", "0.001", "1e3")),
    ],
)
def test_a_likely_slip_is_refused(used, account, amount, words):
    enter(used, "credit", "bio", "5")
    result = enter(used, "credit", account, amount)
    assert result.status == 2 and words in result.err and used.values("SELECT count(*) FROM entries") == [(1,)]


def test_an_entry_outlasts_a_replay_and_waits_for_its_own_currency(used):
    enter(used, "fee", "bio", "5")
    new = used.folder / "new"
    assert jobtide("replay", new, "--config", used.config).status == jobtide("verify", "--lake", new).status == 0
    assert "outage" in jobtide("sql", "FROM entries", "--lake", new).out
    _, notes = close(used.configure(RATES.replace("EUR", "USD")), "2025-11")
    assert "1 of the credits and fees" in notes and len(lines(used, "2025-11")) == 3


def test_forget_covers_reasons_and_who_entered_them(used, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "bo")
    enter(used, "credit", "bio", "1", reason="as bo asked")
    close(used, "2025-11")
    assert jobtide("forget", "bo", "--yes", "--config", used.config).status == 0
    texts = used.values(
        "SELECT user_name, reason FROM entries UNION ALL"
        " SELECT user_name, note FROM statement_lines WHERE kind = 'credit'"
    )
    assert len(texts) == 2 and all(user.startswith("u-") and reason == f"as {user} asked" for user, reason in texts)
    assert jobtide("verify", "--lake", used.lake).status == 0


def test_a_page_opens_with_its_number_and_totals_and_a_faculty_has_one_page(used):
    enter(used, "credit", "bio", "2", reason="<b>late</b>")
    close(used, "2025-11")
    jobtide(
        "statement",
        "show",
        "2025-11",
        "--account",
        "science",
        "--pages",
        used.folder / "pages",
        "--config",
        used.config,
    )
    pages = {path.stem: text_of("<main" + path.read_text()) for path in (used.folder / "pages").iterdir()}
    assert sorted(pages) == ["2025-11-bio", "2025-11-chem", "2025-11-science+below"]
    for words in (
        "Number 2025-11-bio · Cost centre 4711",
        "Usage 12.00 · Credits and fees -2.00",
        "credit <b>late</b> olga -2.00",
    ):
        assert words in pages["2025-11-bio"]
    assert "Charge ann 1 " in pages["2025-11-bio"] and "Charge rate 2 2 " in pages["2025-11-bio"]
    assert "Total: 16.00 EUR" in pages["2025-11-science+below"]
    assert "bio 4711 12.00 -2.00 10.00 chem C-2 6.00 6.00" in pages["2025-11-science+below"]
    by_user = columns(used, "user_name charge", "statement", "show", "2025-11", "--by", "user")
    assert by_user == [("ann", "6.00"), ("bo", "12.00"), ("", "-2.00")]
    run(used, "statement", "show", "2025-11", "--by", "colour", status=2)


def test_a_budget_renews_in_its_own_zone(site):
    """The second job begins an hour before December does in Oslo, and each of its hours costs 3.00."""
    land(site, row(1, *JOB), row(2, "11-30T22", "12-01T03"))
    site.configure(RATES + '[[budget]]\naccount = "bio"\namount = 20\nevery = "month"\ntz = "Europe/Oslo"')

    def shown(*options):
        return [
            (since[:13], float(used))
            for since, used in sorted(columns(site, "since used", "report", "budgets", *options))
        ]

    november, december = ("2025-10-31T23", 9), ("2025-11-30T23", 12)
    assert shown() == [december] and shown("--since", "2025-01") == [november, december]
    assert shown("--until", "2025-11-30T23:00") == [november]


def test_no_month_is_closed_without_a_lost_entry(used):
    enter(used, "credit", "bio", "5")
    next(used.lake.glob("entries/*/*.parquet")).unlink()
    assert "only a backup can restore" in jobtide("statement", "close", "2025-11", "--config", used.config).err
