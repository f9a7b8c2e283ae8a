"""Small operations on Arrow's columns, which the other modules share."""

from collections.abc import Callable, Sequence

import pyarrow as pa
import pyarrow.compute as pc


def by_distinct(column: pa.Array, convert: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Converts each distinct value once."""
    encoded = pc.dictionary_encode(column)
    return convert(encoded.dictionary).take(encoded.indices)


def where(chosen: pa.Array, column: pa.Array, convert: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Converts only the chosen values."""
    if chosen.true_count in (0, len(column)):
        return convert(column) if chosen.true_count else column
    return pc.replace_with_mask(column, chosen, convert(column.filter(chosen)))


def rows_where(table: pa.RecordBatch, chosen: pa.Array) -> pa.RecordBatch:
    return table if chosen.true_count == len(table) else table.filter(chosen)


def with_columns(table: pa.RecordBatch, **columns: pa.Array) -> pa.RecordBatch:
    return pa.record_batch(dict(zip(table.column_names, table.columns, strict=True)) | columns)


def none_if_empty(texts: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(texts, ""), pa.scalar(None, pa.string()), texts)


def fits(texts: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(texts, pattern).fill_null(False)


def keys_of(table: pa.RecordBatch, names: Sequence[str]) -> pa.Array:
    """Returns a text for each row, which is the same for rows that agree in these columns."""
    columns = (
        each.cast(pa.int64()) if pa.types.is_timestamp(each.type) else each for each in table.select(names).columns
    )
    return pc.binary_join_element_wise(*(each.cast(pa.string()) for each in columns), "\x1f", null_handling="replace")


def earlier_twins(lines: pa.RecordBatch, names: Sequence[str]) -> pa.Array:
    """Returns for each line how many lines before it are the same in these columns."""
    # Few lines share their node and their moment, and numbers are compared much faster than texts.
    nodes = pc.dictionary_encode(lines["node"]).indices.cast(pa.int64())
    moments = pc.add(pc.multiply(lines["logged_at"].cast(pa.int64()), 1_000_003), nodes)
    counts = pc.value_counts(moments)
    shared = pc.is_in(moments, counts.field("values").filter(pc.greater(counts.field("counts"), 1)))

    def counted(_: pa.Array) -> pa.Array:
        codes = pc.dictionary_encode(keys_of(rows_where(lines, shared), names)).indices
        return pc.subtract(pc.rank(codes, tiebreaker="first"), pc.rank(codes, tiebreaker="min")).cast(pa.int32())

    return where(shared, pa.repeat(pa.scalar(0, pa.int32()), len(lines)), counted)
