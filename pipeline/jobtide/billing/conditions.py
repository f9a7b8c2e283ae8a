"""Turns conditions on the columns of `jobs` into SQL. `alerts/match.py` has the same rule in Python."""

from collections.abc import Mapping

from jobtide.model.conditions import NEGATIONS, PATTERNS, STATES, Condition, field_type, parse, suggestion
from jobtide.model.schemas import ENVELOPE, FAMILIES
from jobtide.queries.scope import Sql, literal

_JOB = FAMILIES["job"]
_OF_EVENTS = {*ENVELOPE, "from_state", "to_state", "changed", "authority", "reported_at", "revision", "restarts"}
_OF_EVENTS |= {"elapsed_seconds", "may_be_clipped", "former_run_key"}
FIELDS: dict[str, type] = {name: field_type(column) for name, column in _JOB.columns.items() if name not in _OF_EVENTS}
FIELDS |= {"cluster": str, "scheduler": str, "inferred": bool, "state": str}
FIELDS |= dict.fromkeys(("wait_seconds", "run_seconds", "eligible_wait_seconds"), float)


def condition_on_jobs(conditions: Mapping[str, object]) -> Sql:
    """Raises ValueError if a condition is invalid. The result is never null."""
    for name in conditions:
        if name not in FIELDS:
            raise ValueError(f"jobs have no column {name!r}{suggestion(name, FIELDS)}")
    return Sql(" AND ".join(map(as_sql, parse(conditions, FIELDS, STATES["job"]))) or "true")


def as_sql(condition: Condition) -> str:
    name, kind, operator, operands = condition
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
