"""Closes a month: freezes its charges, and adds an adjustment for all that has changed in earlier closed months."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

import msgspec

from jobtide.billing import billing_notes, entries
from jobtide.billing.audit import auditor
from jobtide.billing.audit.evidence import Evidence
from jobtide.billing.charges import DIGESTS, Rate, Tariff
from jobtide.lake import commits, forgotten, manifest, statements
from jobtide.lake.layout import Lake
from jobtide.lake.reader import Reader
from jobtide.lake.sql import path_literal
from jobtide.lake.statements import Finding, Header
from jobtide.model.forgotten import Forgotten
from jobtide.queries import caveats
from jobtide.queries.accounts import Account, Tree
from jobtide.queries.periods import month_span
from jobtide.queries.scope import Fetch, Scope, Sql
from jobtide.wording import counted, some, stamp
from jobtide_connectors.errors import JobtideError, UsageError

LISTED = 10  # findings in a message
_LINES = Path(__file__).with_name("statement_lines.sql").read_text()
_TYPED = Sql(", ".join(f'"{name}"::{kind} AS "{name}"' for name, kind in statements.LINES.items()))
_FRESH = """
WITH $lines
SELECT
    NULL::VARCHAR AS statement, $month AS period, account, run_key,
    any_value(COLUMNS(['cluster', 'job_id', 'display_id', 'attempt', 'user_name', 'partition', 'inferred', 'outcome'])),
    sum(COLUMNS(['cpu_hours', 'gpu_hours', 'billing_hours', 'charge', 'exact_charge'])),
    list(rate ORDER BY since) FILTER (rate IS NOT NULL) AS rates, bool_or(unpriced) AS unpriced,
    bool_or(has_untyped_gpus AND prices_types) AS is_type_unknown
FROM lines
GROUP BY account, run_key
"""
_DOUBTS = """
SELECT
    count(*) FILTER (unpriced) AS unpriced,
    count(*) FILTER (
        inferred OR outcome = 'unknown' AND run_key IN (SELECT run_key FROM jobs WHERE ended_at IS NULL)
    ) AS inferred,
    count(*) FILTER (is_type_unknown) AS untyped
FROM fresh WHERE period = $month
"""
_EXPIRED = """
SELECT count(DISTINCT key_digest) AS attempts
FROM (FROM expired_stretches WHERE meets(began_at, ended_at, $since, $until))
ANTI JOIN (SELECT $digests FROM jobs WHERE may_reach(ended_at, $since)) USING (key_digest)
"""


@dataclass(frozen=True)
class Closing:
    lake: Lake
    month: str
    tz: str
    tariff: Tariff
    accounts: list[Account]  # those of the config
    reprice: bool
    gather: Callable[[Fetch, Scope], Evidence]  # for the audit
    accepts_findings: bool
    cost_centres: dict[str, str]  # by account, in lower case

    def close(self, now: datetime) -> None:
        if now < (until := month_span(self.month, self.tz)[1]):
            raise JobtideError(f"{self.month} is not over: it ends at {stamp(until)}; --preview shows it so far")
        with self.lake.lock("statement closer"):
            is_stored = False
            while not is_stored:  # `forget` does not wait for a statement, so one that it overtakes is drawn up again
                people = _finish_erasure(self.lake)
                with commits.locked(self.lake):
                    closed = _closed_so_far(self.lake, self.month, self.tz)
                is_stored = self._draw_up(self.lake, closed, people, stamp(now))

    def preview(self, target: Lake) -> None:
        """Writes the statement as it would be now into another, empty lake."""
        self._draw_up(target, _closed_so_far(self.lake, self.month, self.tz), forgotten.if_readable(self.lake), None)

    def _draw_up(self, target: Lake, closed: list[Header], people: Forgotten, closed_at: str | None) -> bool:
        month, tz = self.month, self.tz
        tariff = replace(self.tariff, aliases=replace(self.tariff.aliases, people=people))
        if not tariff.rates:
            raise UsageError("the config has no [[rate]], so nothing could be priced; name the config with --config")
        alike = [old for old in closed if old.currency in (None, tariff.currency) and old.decimals == tariff.decimals]
        frozen = {name: rates for name, rates in rates_in_force(alike).items() if name < month}
        current = {name: tariff.within(*month_span(name, tz)) for name in (*frozen, month)}
        changed = [name for name, rates in frozen.items() if not tariff.prices_alike(rates, current[name])]
        repriced, outdated = (changed, []) if self.reprice else ([], changed)
        reader, scope = Reader(self.lake), Scope(*month_span(month, tz), tz=tz)
        fetch = reader.fetch
        stored = {name: tariff.as_in_lake(fetch, current[name]) for name in (*repriced, month)}
        for number, (name, rates) in enumerate((frozen | stored).items()):
            one = Scope(*month_span(name, tz), tz=tz)
            lines = replace(tariff, rates=rates).lines(fetch, one, "month", ["user_name"])
            into = "INSERT INTO fresh" if number else "CREATE TEMP TABLE fresh AS"
            fetch(into + one.fill(_FRESH, lines=lines, month=name))
        final = [f"{each.month}/{name}" for each in closed for name in each.erased]
        query = scope.fill(
            _LINES,
            month=month,
            earlier=list(frozen),
            final=final,
            charge=tariff.charge,
            columns=_TYPED,
            entries=entries.lines(month, tariff),
        )
        fetch(f"CREATE TEMP TABLE drawn_up AS {query}")
        findings, unanswered = self._audit(reader, closed)
        if findings and closed_at and not self.accepts_findings:
            raise JobtideError(refusal(month, tz, findings))
        tree = Tree.load(fetch, self.accounts)
        header = Header(
            month=month,
            tz=tz,
            closed_at=closed_at,
            currency=tariff.currency,
            decimals=tariff.decimals,
            rates=msgspec.to_builtins(stored),
            accounts=[*tree.accounts],
            warnings=[
                *map(tariff.aliases.in_text, billing_notes.hidden_rates(tariff.rates)),
                *map(tariff.aliases.in_text, billing_notes.unknown_names(fetch, current[month], tariff.aliases)),
                *billing_notes.tree_notes(tree),
                *entries.warnings(fetch, tariff),
                *_doubts(fetch, scope, month),
                *_history_notes(month, closed, alike, outdated),
                *map(tariff.aliases.in_text, unanswered),
            ],
            cost_centres=self.cost_centres,
            earlier=[each.month for each in closed],
            forgotten=len(people),
            accepted=[msgspec.structs.replace(each, problem=tariff.aliases.in_text(each.problem)) for each in findings],
        )
        return statements.add(
            target, header, lambda path: fetch(f"COPY drawn_up TO {path_literal(path)} (COMPRESSION zstd)")
        )

    def _audit(self, reader: Reader, closed: list[Header]) -> tuple[list[Finding], list[str]]:
        """Audits the month, and the earlier ones that it adjusts. Also returns what no scheduler answered."""
        scope = Scope(*month_span(self.month, self.tz))
        evidence = self.gather(reader.fetch, scope)
        findings = auditor.audit(reader, scope, evidence).findings
        known = {_subject(each) for header in closed for each in header.accepted} | set(map(_subject, findings))
        for row in reader.fetch("SELECT DISTINCT period FROM drawn_up WHERE kind = 'adjustment' ORDER BY period"):
            earlier = auditor.audit(
                reader, Scope(*month_span(row["period"], self.tz)), Evidence(evidence.oversubscription)
            )
            findings += (each for each in earlier.findings if _subject(each) not in known)
        return findings, evidence.unanswered


def refusal(month: str, tz: str, findings: list[Finding]) -> str:
    since, until = map(stamp, month_span(month, tz))
    first = min((each.began_at for each in findings if each.ended_at <= since), default=since)
    return "\n".join(
        [
            *map(auditor.describe, findings[:LISTED]),
            f"{month} is not closed, as the audit has {counted(len(findings), 'finding')}:"
            f" `jobtide audit --since {first} --until {until}` says what to do,"
            " and --accept-findings closes the month as it is",
        ]
    )


def _subject(finding: Finding) -> tuple[str, str, frozenset[str]]:
    return finding.check, finding.cluster, frozenset(finding.jobs)


def rates_in_force(closed: list[Header]) -> dict[str, list[Rate]]:
    """Returns the rates of each closed month: those that it was closed with, or was last priced again with."""
    in_order = sorted(closed, key=lambda header: len(header.earlier))
    return {month: msgspec.convert(rates, list[Rate]) for each in in_order for month, rates in each.rates.items()}


def _finish_erasure(lake: Lake) -> Forgotten:
    """Returns the forgotten people, once they are gone from all that a statement is made from."""
    if not (people := forgotten.read(lake)):
        return people
    from jobtide.erasure import statement_erasure

    while True:
        is_erasing = lake.is_locked("eraser")
        if forgotten.erased_from(lake.ledger) >= len(people):
            break
        if not is_erasing:
            raise JobtideError("no month can be closed, as an erasure is unfinished: run `jobtide forget` again")
        time.sleep(0.2)
    if statement_erasure.due(lake, people):
        with lake.locked("upkeep"):
            statement_erasure.erase(lake, people)
    return people


def _closed_so_far(lake: Lake, month: str, tz: str) -> list[Header]:
    """Returns the closed statements. Raises if a new one would be wrong."""
    if month in statements.months(lake):
        raise JobtideError(f"{month} is already closed, and never changes: `jobtide statement show {month}` prints it")
    closed, problems = statements.survey(lake)
    if problem := manifest.warning(lake) or next(iter(problems.values()), None):
        raise JobtideError(f"no month can be closed: {problem}")
    if closed and month_span(month, closed[0].tz) != month_span(month, tz):
        raise UsageError(f"the other statements are in {closed[0].tz}, and months must not overlap: give that as --tz")
    return closed


def _doubts(fetch: Fetch, scope: Scope, month: str) -> Iterator[str]:
    [row] = fetch(scope.fill(_DOUBTS, month=month))
    yield from caveats.gap_notes(fetch, scope, "the month includes")
    yield from caveats.reach_notes(fetch, scope, of_jobs=True)
    if row["inferred"]:
        yield f"charged until they were last seen, as their ending is only inferred: {row['inferred']} of the attempts"
    if row["untyped"]:
        yield f"without a price for their own type of GPU, as it is unknown: {row['untyped']} of the attempts"
    if unpriced := row["unpriced"]:
        yield f"not priced in full, as no rate fits them or a priced quantity is unknown: {unpriced} of the attempts"
    [gone] = fetch(scope.fill(_EXPIRED, digests=DIGESTS))
    if gone["attempts"]:
        yield f"not charged, as retention has removed them: {gone['attempts']} of the attempts; `replay` may have them"
    yield from caveats.uncounted_notes(fetch, scope, None)


def _history_notes(month: str, closed: list[Header], alike: list[Header], changed: list[str]) -> Iterator[str]:
    before = [each.month for each in closed if each.month < month]
    if before and month_span(before[-1], "UTC")[1] < month_span(month, "UTC")[0]:
        yield f"the months between {before[-1]} and {month} are not closed, and are in no statement"
    if others := [each.month for each in closed if each not in alike]:
        yield f"there are no adjustments for the months in another currency: {some(others)}"
    if changed:
        yield f"the config's rates for {some(changed)} have changed since; adjustments use those that were frozen"
