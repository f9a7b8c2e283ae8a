"""Writes the regular mails with each recipient's own reports. They wait in the outbox, as alerts do."""

from collections.abc import Callable, Container, Iterator
from dataclasses import replace
from datetime import UTC, datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from jobtide.analysis import letter
from jobtide.analysis.question import Question
from jobtide.analysis.report import REPORTS
from jobtide.config.digests import MANAGERS, USERS, Digest
from jobtide.config.settings import Config
from jobtide.core.privacy import pseudonym
from jobtide.lake import forgotten
from jobtide.lake.layout import Lake
from jobtide.lake.reader import Reader
from jobtide.model.events import Event, event_id
from jobtide.queries.accounts import Tree
from jobtide.queries.scope import Scope, among_accounts, literal

RULE = "jobtide_digest"
PATIENCE = timedelta(days=1)  # for the lake's data to reach the end of the period
SETTLING = timedelta(hours=1)  # for accounting
_GROUPS = {"charges": "account,user", "efficiency": "job,user"}
_USERS = """
SELECT DISTINCT user_name FROM timed_runs
WHERE meets(started_at, counted_until, $since, $until) AND may_reach(ended_at, $since) AND user_name IS NOT NULL
ORDER BY 1
"""


class Recipient(NamedTuple):
    named: str  # what stands for them in the config
    login: str | None = None  # as the lake would have it
    address: str | None = None
    visible: str | None = None  # a condition on the jobs that are theirs
    accounts: tuple[str, ...] = ()  # that they manage


class Batch(NamedTuple):
    """The mails of one digest and period, with the entry of the outbox that says that they are written."""

    route: str
    mails: list[Event]
    mark: dict[str, bytes]


def due(config: Config, saved: Callable[[str], bytes | None], now: datetime) -> list[Batch]:
    """After downtime, only the last period is made up for."""
    batches = []
    for digest in config.digest:
        period = last_period(config, digest, now)
        assert period.until
        until = int(period.until.timestamp())
        # Each has their own mark, so that adding someone sends the others nothing.
        named = digest.accounts_by_manager(config.page) if digest.to == [MANAGERS] else digest.to
        marks = {name: f"digest/{event_id(_identity(digest), _as_in_lake(config, name))}" for name in named}
        waiting = {name: mark for name, mark in marks.items() if int(saved(mark) or 0) < until}
        if waiting and _is_complete(config, period.until, now):
            found = list(mails(config, digest, period, waiting))
            batches.append(Batch(digest.route, found, dict.fromkeys(waiting.values(), str(until).encode())))
    return batches


def last_period(config: Config, digest: Digest, now: datetime) -> Scope:
    """Returns the last week, from Monday, or the last month that is over."""
    zone = ZoneInfo(config.zone_of(next(route for route in config.route if route.name == digest.route)))
    today = now.astimezone(zone).date()
    last = today - timedelta(today.weekday()) if digest.every == "week" else today.replace(day=1)
    first = last - timedelta(7) if digest.every == "week" else (last - timedelta(1)).replace(day=1)
    since, until = (datetime.combine(day, time(), zone).astimezone(UTC) for day in (first, last))
    return Scope(since, until, tz=zone.key)


def mails(config: Config, digest: Digest, period: Scope, only: Container[str] | None = None) -> Iterator[Event]:
    """Someone whose reports are all empty gets none. `only` chooses among the managers or the addresses."""
    assert period.since and period.until
    reader = Reader(Lake(config.lake), threads="1")
    reader.use_gpu_map(config.mapped_gpus)
    tree, (first, last) = Tree.load(reader.fetch, config.accounts), (period.since, period.until - timedelta(seconds=1))
    days = " to ".join(f"{day.day} {day:%B %Y}" for day in (at.astimezone(ZoneInfo(period.tz)) for at in (first, last)))
    for each in _recipients(config, digest, period, reader, tree):
        if only is not None and each.named not in only:
            continue
        if lines := list(_sections(config, digest, period, reader, tree, each)):
            whose = (
                f"of {', '.join(each.accounts)}" if each.accounts else "of your jobs" if each.login else "of all jobs"
            )
            yield {
                "event_id": event_id(RULE, _identity(digest), days, each.login or each.address),
                "type": "alert.notice",
                "rule": RULE,
                "owner": each.login,
                "address": each.address,
                "summary": f"Cluster use from {days}",
                # `forget` looks in this field of a message that waits.
                "subject": "\n".join([f"This is the use {whose} from {days}, in {period.tz}.", "", *lines]),
            }


def _identity(digest: Digest) -> str:
    return event_id(
        digest.route, digest.every, digest.to[0] if digest.to[0] in (MANAGERS, USERS) else "", *digest.reports
    )


def _as_in_lake(config: Config, login: str) -> str:
    return pseudonym(login, key) if (key := config.pseudonym_key) else login


def _is_complete(config: Config, until: datetime, now: datetime) -> bool:
    [row] = Reader(Lake(config.lake), threads="1").fetch("SELECT max(jobs_known_until) AS last FROM coverage")
    return bool(row["last"]) and (row["last"] >= until + SETTLING or now >= until + PATIENCE)


def _recipients(config: Config, digest: Digest, period: Scope, reader: Reader, tree: Tree) -> Iterator[Recipient]:
    if digest.to == [MANAGERS]:
        for name, accounts in digest.accounts_by_manager(config.page).items():
            yield Recipient(
                name, _as_in_lake(config, name), None, among_accounts(tree.below(accounts)), tuple(accounts)
            )
    elif digest.to == [USERS]:
        gone = {person.pseudonym for person in forgotten.if_readable(Lake(config.lake)).people}
        for name in (row["user_name"] for row in reader.fetch(period.fill(_USERS)) if row["user_name"] not in gone):
            yield Recipient(USERS, name, None, f"user_name = {literal(name)}")
    else:
        yield from (Recipient(address, address=address) for address in dict.fromkeys(digest.to))


def _sections(
    config: Config, digest: Digest, period: Scope, reader: Reader, tree: Tree, to: Recipient
) -> Iterator[str]:
    notes: list[str] = []
    for report in (REPORTS[name] for name in digest.reports):
        scope = Scope(period.since, period.until, tz=period.tz, visible=to.visible)
        if report.name == "budgets":
            users = [to.login] if to.login and not to.accounts else []
            # A budget counts all use, but the notes are still those for someone who sees only a part.
            scope = replace(scope, accounts=tree.below(to.accounts), users=users, visible=to.visible and "true")
        request = config.request(reader.fetch, scope, report.columns(_GROUPS.get(report.name)), tree)
        chosen = [each for each in request.budgets if each.is_chosen_by(scope, request.tariff.aliases)]
        request = replace(request, budgets=chosen)
        if result := Question(report, request, reader, Lake(config.lake)).answer():
            yield from letter.section(report.name, request.columns, result, ZoneInfo(period.tz))
            notes += result.notes
    yield from (f"Note: {note}." for note in dict.fromkeys(notes))
