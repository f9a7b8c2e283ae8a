"""Every view says what it builds on, and a query sees all of them."""

import pytest

from jobtide.lake import billing_tables, catalog, log_files, sample_summary, statements
from jobtide.lake.layout import UNDONE
from jobtide.lake.reader import new_database
from jobtide.model.rows import TABLES
from jobtide.model.schemas import FAMILIES

VIEWS = catalog.VIEWS | {f"{family}_events": catalog.View(catalog.table(family)) for family in FAMILIES}
VIEWS |= sample_summary.views("'/dev/null'", None) | {
    "statement_lines": catalog.View(catalog.scan(statements.LINES, None))
}
VIEWS |= {f"stored_{table}": catalog.View(catalog.stored_table(table, None)) for table in TABLES}
VIEWS |= {name: catalog.View(catalog.scan(types, None)) for name, types in billing_tables.COLUMNS.items()}
VIEWS["log_lines"] = catalog.View(catalog.scan(log_files.COLUMNS, None))
VIEWS["undone"] = catalog.View(catalog.scan(dict.fromkeys(UNDONE, "VARCHAR"), None))
VIEWS["job_retention"] = catalog.View("SELECT now() AS ended_before WHERE false")


@pytest.mark.parametrize("name", [name for name, view in catalog.VIEWS.items() if not view.parameters])
def test_a_view_needs_only_what_it_declares(name):
    assert VIEWS.keys() >= set(VIEWS[name].uses)
    database = new_database()
    for each in catalog.in_order(VIEWS, [name]):
        database.execute(VIEWS[each].statement(each))
    assert database.execute(f"FROM {name}").fetchall() == []


def test_the_words_of_a_query_do_not_change_which_views_exist(site):
    views = sum(not view.parameters for view in VIEWS.values())
    for alias in ("n", "jobs"):
        assert site.values(f"SELECT count(*) AS {alias} FROM information_schema.tables") == [(views,)]
