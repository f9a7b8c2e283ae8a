"""Which imports a stored GPU sample came from, so that `undo` can take their share of it back.

Most samples have one origin, which is an import or else a live source. One that several have given keeps what each
said in `deliveries`, and has each value from the first that gave it.
"""

from jobtide.lake.sample_files import DELIVERED
from jobtide.lake.sql import quoted

MOST = 8  # deliveries of one sample. Later ones count as live, because cron may ingest a growing log without end


def _delivery(row: str, origin: str) -> str:
    return f"struct_pack(import_id := {origin}, {', '.join(f'{name} := {row}.{name}' for name in DELIVERED)})"


def _imports(deliveries: str) -> str:
    ids = f"list_sort(list_distinct(list_transform({deliveries}, lambda each: each.import_id)))"
    return f"nullif(array_to_string({ids}, ' '), '')"


_EARLIER = f"coalesce(old.deliveries, [{_delivery('old', 'old.imports')}])"
_NEW = _delivery("new", f"if(len({_EARLIER}) < {MOST}, new.imports, NULL)")
_ADDS = " OR ".join(f"(old.{name} IS NULL AND new.{name} IS NOT NULL)" for name in DELIVERED)
_IS_KEPT = f"""(
    new.sampled_at IS NOT NULL AND (old.deliveries IS NOT NULL OR old.imports IS DISTINCT FROM new.imports)
    AND (old.imports IS NOT NULL OR {_ADDS}) AND NOT list_contains({_EARLIER}, {_NEW})
)"""
_ALL = f"list_append({_EARLIER}, {_NEW})"
# These two take a stored sample as `old`, and the same one, delivered again, as `new`.
CHANGES = f"({_ADDS} OR {_IS_KEPT})"
MERGED = f"""old.* REPLACE (
    {", ".join(f"coalesce(old.{name}, new.{name}) AS {name}" for name in DELIVERED)},
    if({_IS_KEPT}, {_imports(_ALL)}, old.imports) AS imports, if({_IS_KEPT}, {_ALL}, old.deliveries) AS deliveries
)"""


def is_from(import_id: str) -> str:
    return f"coalesce(contains(imports, {quoted(import_id)}), false)"


def without(import_id: str, samples: str) -> str:
    """Returns a query for the stored samples as they would be without the import."""
    others = f"list_filter(deliveries, lambda each: each.import_id IS DISTINCT FROM {quoted(import_id)})"
    first = "list_any_value(list_transform(others, lambda each: each.{0})) AS {0}"
    return f"""
        FROM {samples} WHERE NOT {is_from(import_id)}
        UNION ALL BY NAME
        SELECT * EXCLUDE (others) REPLACE (
            {", ".join(first.format(name) for name in DELIVERED)},
            {_imports("others")} AS imports,
            if({_imports("others")} IS NOT NULL AND len(others) > 1, others, NULL) AS deliveries
        )
        FROM (SELECT *, {others} AS others FROM {samples} WHERE {is_from(import_id)})
        WHERE len(others) > 0"""
