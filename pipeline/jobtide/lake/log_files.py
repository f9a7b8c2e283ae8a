"""The files of the table `log_lines`: their columns and their names."""

import uuid

TABLE = "log_lines"
COLUMNS = {
    **dict.fromkeys(("cluster", "node"), "VARCHAR"),
    "logged_at": "TIMESTAMPTZ",
    "program": "VARCHAR",
    "pid": "INTEGER",
    **dict.fromkeys(("severity", "message"), "VARCHAR"),
    "uptime_seconds": "DOUBLE",
    "repeat": "INTEGER",
}


def new_name(first: int, last: int) -> str:
    """It gives the first and the last time in milliseconds, where `sample_files.span_of` finds them."""
    return f"lines-{first}-{last}-{uuid.uuid4().hex[:8]}.parquet"
