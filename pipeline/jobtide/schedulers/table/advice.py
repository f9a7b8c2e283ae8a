"""What to tell someone whose table has other columns."""

# It has no quotes, since those are taken out of any message about input that is not recognised.
HOW_TO_MAP = (
    "If it is a table of jobs, name its columns as in the view jobs, with DuckDB:"
    " COPY (SELECT id AS job_id, status AS state, login AS user_name, project AS account, submit AS submitted_at,"
    " start AS started_at, finish AS ended_at, cores AS cpus, cards AS gpus FROM old.csv) TO jobs.parquet"
)
_LINES = 12


def with_advice(reason: str, head: bytes, delimiters: bytes = b",;\t|") -> str:
    """Adds how to map a table, if these first bytes of the input look like one."""
    lines = [line for line in head.split(b"\n")[:_LINES] if line.strip()]
    for delimiter in delimiters:
        counts = [line.count(delimiter) for line in lines]
        if any(count > 1 and counts.count(count) > max(len(counts) // 3, 1) for count in counts):
            return f"{reason}. {HOW_TO_MAP}"
    return reason
