"""Turns conditions on the columns of `jobs` into SQL. `alerts/match.py` has the same rule in Python."""

import hashlib
from collections.abc import Iterator, Mapping

from jobtide.model.conditions import NEGATIONS, PATTERNS, STATES, Condition, field_type, parse, suggestion
from jobtide.model.forgotten import ERASED_COLUMNS, PSEUDONYM, is_pseudonym
from jobtide.model.schemas import ENVELOPE, FAMILIES
from jobtide.queries.scope import Sql, literal

_JOB = FAMILIES["job"]
_OF_EVENTS = {*ENVELOPE, "from_state", "to_state", "changed", "authority", "reported_at", "revision", "restarts"}
_OF_EVENTS |= {"elapsed_seconds", "may_be_clipped", "former_run_key", "is_final", "was_listed"}
FIELDS: dict[str, type] = {name: field_type(column) for name, column in _JOB.columns.items() if name not in _OF_EVENTS}
FIELDS |= {"cluster": str, "scheduler": str, "inferred": bool, "state": str}
FIELDS |= dict.fromkeys(("wait_seconds", "run_seconds", "eligible_wait_seconds"), float)
_OF_FAULTS = {"fault_cause": "cause", "fault_kind": "kind", "fault_code": "code"}  # of the faults that ended an attempt
FIELDS |= dict.fromkeys(_OF_FAULTS, str)
# An attempt may get another key after the erasure, and an array more tasks, so jobs are known by their ids.
_MET_BY_NAME = """run_key IN (
                SELECT run_key
                FROM (SELECT cluster, run_key, user_name AS pseudonym, unnest([job_id, array_job_id]) AS job FROM jobs)
                JOIN erased_matches USING (pseudonym, cluster, job)
                WHERE test IN {tests} AND NOT list_contains(other_runs, run_key)
            )"""
_MET_BY_LOGIN = "coalesce({field} IN (SELECT pseudonym FROM erased_matches WHERE test IN {tests}), false)"


def condition_on_jobs(conditions: Mapping[str, object]) -> Sql:
    """Raises ValueError if a condition is invalid. The result is never null."""
    for name in conditions:
        if name not in FIELDS:
            raise ValueError(f"jobs have no column {name!r}{suggestion(name, FIELDS)}")
    parsed = parse(conditions, FIELDS, STATES["job"])
    parts = (_as_before_erasure(each) if _depends_on_erasure(each) else as_sql(each) for each in parsed)
    return Sql(" AND ".join(parts) or "true")


def tests_of_erased(conditions: Mapping[str, object]) -> Iterator[Condition]:
    """Yields the single comparisons with what `forget` erases. Each stays the same if its rate is edited or moved."""
    for condition in filter(_depends_on_erasure, parse(conditions, FIELDS, STATES["job"])):
        yield from _tests(condition)


def digest_of(test: Condition) -> str:
    text = f"{test.field} {test.operator or 'is'} {test.operands[0].lower()}"
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=16).hexdigest()


def _depends_on_erasure(condition: Condition) -> bool:
    """A login that is known stays known, as a pseudonym."""
    return condition.field in ERASED_COLUMNS and (condition.field == "name" or condition.operator != "known")


def _tests(condition: Condition) -> list[Condition]:
    if condition.operator == "known":
        return [condition._replace(operator="like", operands=["*"])]
    operator = "like" if condition.operator in PATTERNS else None
    return [condition._replace(operator=operator, operands=[each]) for each in condition.operands]


def _as_before_erasure(condition: Condition) -> str:
    field, tests = condition.field, _tests(condition)
    if field != "name" and condition.operator in PATTERNS:
        ways = list(map(_pattern_on_logins, tests))
    else:
        ways = [as_sql(tests[0]._replace(operands=[test.operands[0] for test in tests]))]
    recorded = _MET_BY_NAME if field == "name" else _MET_BY_LOGIN
    ways.append(recorded.format(field=field, tests=literal(list(map(digest_of, tests)))))
    return f"{_not_if_negated(condition)}({' OR '.join(ways)})"


def _pattern_on_logins(test: Condition) -> str:
    """A pattern such as u* must not fit a random pseudonym by chance."""
    if test.operands == ["*"] or is_pseudonym(test.operands[0]):
        return as_sql(test)
    return f"({as_sql(test)} AND NOT regexp_full_match({test.field}, {literal(PSEUDONYM)}))"


def _on_faults(condition: Condition) -> str:
    """An attempt may have several faults. As with a list, one must fit, and after a negation none may."""
    tests = " OR ".join(as_sql(test._replace(field=_OF_FAULTS[condition.field])) for test in _tests(condition))
    return f"run_key {_not_if_negated(condition)}IN (SELECT run_key FROM job_faults WHERE is_fatal AND ({tests}))"


def _not_if_negated(condition: Condition) -> str:
    return "NOT " if condition.operator in NEGATIONS or condition.operands == [False] else ""


def as_sql(condition: Condition) -> str:
    name, kind, operator, operands = condition
    if name in _OF_FAULTS:
        return _on_faults(condition)
    is_list = name in _JOB.columns and _JOB.columns[name].is_list
    if operator == "known":
        return f"""({f'coalesce(len("{name}"), 0) > 0' if is_list else f'"{name}" IS NOT NULL'}) = {operands[0]}"""
    item = "item" if is_list else f'"{name}"'
    item = f"lower({item})" if kind is str else f"epoch_ms({item})" if name in _JOB.time_columns else item
    operands = [each.lower() for each in operands] if kind is str else operands
    if operator in PATTERNS:
        # A backslash is an ordinary character in these patterns, and an escape in DuckDB's.
        patterns = (each.replace("\\", "\\\\") for each in operands)
        test = " OR ".join(f"{item} GLOB {literal(pattern)}" for pattern in patterns)
    elif operator in ("min", "max"):
        test = f"{item} {'>=' if operator == 'min' else '<='} {literal(operands[0])}"
    else:
        test = f"{item} IN {literal(operands)}"
    test = f'len(list_filter("{name}", lambda item: {test})) > 0' if is_list else test
    return "NOT " * (operator in NEGATIONS) + f"coalesce({test}, false)"
