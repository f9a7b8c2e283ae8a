"""Records which tests of the rates a person's login and job names meet, before `forget` erases them."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from jobtide.billing.charges import Rate
from jobtide.billing.conditions import as_sql, digest_of, tests_of_erased
from jobtide.lake import billing_tables
from jobtide.lake.layout import ERASED_MATCHES, Lake
from jobtide.queries.scope import Scope, Sql, list_literal
from jobtide_connectors.errors import UsageError

# The writer erases the rows of `jobs` first, so an attempt that began just before that has its name only in events.
_THEIR_JOBS = """
CREATE TEMP TABLE theirs AS
WITH stored AS (
    SELECT cluster, run_key, coalesce(array_job_id, job_id) AS job, name FROM jobs WHERE user_name IN $names
), announced AS (
    SELECT cluster, run_key, coalesce(array_job_id, job_id) AS job, name
    FROM attempt_events ANTI JOIN stored USING (run_key)
    WHERE user_name IN $names
    QUALIFY row_number() OVER (PARTITION BY run_key ORDER BY name IS NULL, revision DESC) = 1
)
FROM stored UNION ALL FROM announced
"""
_BY_NAME = """
SELECT
    $test AS test, $pseudonym AS pseudonym, cluster, job,
    coalesce(list(run_key ORDER BY run_key) FILTER (NOT $is_met), []) AS other_runs
FROM theirs GROUP BY cluster, job HAVING bool_or($is_met)
"""
_BY_LOGIN = """
SELECT DISTINCT $test AS test, $pseudonym AS pseudonym, NULL AS cluster, NULL AS job, NULL AS other_runs
FROM (SELECT unnest($names) AS user_name, user_name AS ended_by) WHERE $is_met
"""


def note_rates(lake: Lake, matches: Iterable[Mapping[str, object]]) -> None:
    """Leaves a mark while the rates have tests that only an erasure with the config can record."""
    tests = (test for match in matches for test in tests_of_erased(match))
    if any(test.field == "name" or test.operator for test in tests):
        _mark(lake).touch()
    else:
        _mark(lake).unlink(missing_ok=True)


def check_needs_no_rates(lake: Lake) -> None:
    if _mark(lake).exists():
        raise UsageError(
            "this lake has rates on job names or on patterns of logins, and their prices would change:"
            f" give the --config that has them, or delete {_mark(lake)} if there are none any more"
        )


def _mark(lake: Lake) -> Path:
    return lake.state / "rates_on_names"


def record(lake: Lake, rates: Iterable[Rate], names: Sequence[str], pseudonym: str) -> None:
    """`names` are those under which the lake has the person. The caller is the lake's eraser, and may repeat this."""
    tests = {digest_of(test): test for rate in rates for test in tests_of_erased(rate.match)}
    if not tests:
        return
    from jobtide.lake.reader import Reader

    fetch, fill = Reader(lake).fetch, Scope().fill
    fetch(fill(_THEIR_JOBS, names=list(names)))
    found = " UNION ALL ".join(
        fill(
            _BY_NAME if test.field == "name" else _BY_LOGIN,
            test=digest,
            pseudonym=pseudonym,
            names=list_literal(names),
            is_met=Sql(as_sql(test)),
        )
        for digest, test in tests.items()
    )
    billing_tables.add(lake, ERASED_MATCHES, fetch, f"({found}) EXCEPT FROM {ERASED_MATCHES}")
