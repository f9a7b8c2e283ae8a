"""Takes forgotten people out of closed statements. No figure changes."""

from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq

from jobtide.erasure import row_erasure
from jobtide.erasure.aliases import Aliases
from jobtide.lake import commits, parquet, statements
from jobtide.lake.layout import Lake
from jobtide.lake.statements import Header
from jobtide.model.forgotten import Forgotten

_EAST = 14 * 3600  # seconds by which a month can begin before it does in UTC
_ENTERED = {"credit", "fee"}


def due(lake: Lake, people: Forgotten) -> list[Header]:
    """Returns the sound statements that may name one of these people, such as one that came back from a backup."""
    with commits.locked(lake):
        return [header for header in statements.survey(lake)[0] if header.forgotten < len(people)]


def erase(lake: Lake, people: Forgotten) -> None:
    """The caller holds the upkeep lock."""
    for header in due(lake, people):
        _erase_from(lake, header, people)


def _erase_from(lake: Lake, header: Header, people: Forgotten) -> None:
    # Lines have no times. In a statement that is later than an erasure, the login is someone else's.
    began = datetime.strptime(header.month, "%Y-%m").replace(tzinfo=UTC).timestamp() - _EAST
    named = Forgotten(people.salt, [each for each in people.people[header.forgotten :] if began <= each.until])
    lines, aliases = statements.lines_of(lake, header.month), Aliases(None, people)

    def without(rows: pa.Table) -> pa.Table:
        return _with_rates_renamed(row_erasure.without(rows, "statement_lines", named, {}), aliases)

    with commits.changing(lake, "upkeep") as draft_of:
        parquet.rewrite(lines, draft_of(lines), without)
        users = pq.ParquetFile(draft_of(lines)).read(["user_name"])["user_name"].unique().drop_null().to_pylist()
        for rate in (rate for rates in header.rates.values() for rate in rates):
            rate["name"] = aliases.in_text(rate["name"])
            if "match" in rate:
                rate["match"] = aliases.in_match(rate["match"], {user.lower() for user in users})
        header.warnings = [aliases.in_text(warning) for warning in header.warnings]
        for finding in header.accepted:
            finding.problem = aliases.in_text(finding.problem)  # an account may be named after its user
        header.forgotten = len(people)
        statements.write_header(draft_of(lines).parent, header)


def _with_rates_renamed(rows: pa.Table, aliases: Aliases) -> pa.Table:
    """A rate may be named after its user, and the reason for a credit or a fee may name anyone."""
    used = rows["rates"].combine_chunks().flatten().unique().drop_null().to_pylist()
    renamed = {name: aliases.in_text(name) for name in used}
    kinds = rows["kind"].to_pylist()
    if list(renamed.values()) == used and _ENTERED.isdisjoint(kinds):
        return rows
    rates = [names and [renamed[name] for name in names] for names in rows["rates"].to_pylist()]
    notes = [
        aliases.in_text(note) if note and ("priced by" in note or kind in _ENTERED) else note
        for note, kind in zip(rows["note"].to_pylist(), kinds, strict=True)
    ]
    for name, values in (("rates", rates), ("note", notes)):
        field = rows.schema.field(name)
        rows = rows.set_column(rows.schema.get_field_index(name), field, pa.array(values, field.type))
    return rows
