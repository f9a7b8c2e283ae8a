"""The summary: a stored copy of the costly views, with which a large lake answers as quickly as a small one.

A row of these views depends only on the events of its own job, and of jobs that share an id with it. So a query takes
the stored rows, except for the jobs that new or removed files mention, and computes those from their events. All of
that is SQL, in `summary_views/`. The summary may be stale, missing or deleted without changing any answer.
"""

from collections.abc import Mapping
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from jobtide.lake import catalog
from jobtide.lake.catalog import VIEWS, View

FAMILIES = ("job", "gres")
STORED = ("run_aliases", "job_facts", "gpu_facts")
_NARROWER = {  # views that equal a stored one without these columns
    "jobs": ("job_facts", "queued_at, last_seen, sources"),
    "gpu_allocations": (
        "gpu_facts",
        "display_id, partition, qos, state, queued_at, started_at, ended_at, time_limit_seconds, suspended_seconds,"
        " last_seen, sources",
    ),
}
_INDEXES = {  # the summary's other tables
    "files": {"file": "TEXT", "day": "TEXT", "size": "BIGINT"},
    "names": dict.fromkeys(("cluster", "name", "other", "day"), "TEXT"),
    "watermarks": dict.fromkeys(("cluster", "source", "file"), "TEXT")
    | dict.fromkeys(("first_at", "reported_until"), "TIMESTAMPTZ"),
}
_HELPERS = catalog.load(Path(__file__).with_name("summary_views"))
_NEEDED = {name: VIEWS[name] for name in catalog.in_order(VIEWS, STORED)}
# The steps from the lake's files to the stored views for the stale jobs alone.
STEPS = {name: view for name, view in (_NEEDED | _HELPERS).items() if not view.parameters} | {
    f"{family}_events": View(
        f"FROM {family}_files SEMI JOIN stale_days USING (day) SEMI JOIN stale_jobs USING (cluster, job_id)",
        ("stale_days", "stale_jobs"),
    )
    for family in FAMILIES
}
# A summary's folder name begins with this, so that a change to the SQL makes older summaries unused.
VERSION = xxh3_64_hexdigest("".join(view.sql for view in (_NEEDED | STEPS).values()).encode())
_SCANS = ("listed_files", "summarised_files")  # the helpers that name paths


def views(root: str) -> dict[str, View]:
    """The views that replace the plain ones, and those that they need. `root` is SQL for the lake's path."""
    # DuckDB takes `day` from a file's path, and would take any other `name=value` in that path for a column too.
    root = f"if(contains({root}, '='), error('run `jobtide views` again for a lake with = in its path'), {root})"
    folder = f"{root} || '/summary/{VERSION}-*'"
    found = {
        name: view._replace(sql=view.sql.replace("$lake", root).replace("$summary", folder))
        for name, view in _HELPERS.items()
    }
    for family in FAMILIES:
        found[f"{family}_files"] = View(
            catalog.table(family, f"{root} || '/{family}_events/day=*/*.parquet'", by_day=True)
        )
    for name, types in _INDEXES.items():
        found[f"stored_{name}"] = View(catalog.scan(types, f"{folder} || '/{file_name(name, '*')}'"))
    steps = STEPS | {name: found[name] for name in _SCANS}
    for name in STORED:
        files = f"read_parquet({folder} || '/{file_name(name, '*')}', allow_empty = true, hive_partitioning = false)"
        found[f"stored_{name}"] = View(f"SELECT '' AS cluster, '' AS job_id WHERE false UNION ALL BY NAME FROM {files}")
        both = f"FROM {name} UNION ALL BY NAME {unchanged_rows(name)}"
        found[name] = View(_in_one_query(steps, name, f"SELECT COLUMNS(lambda name: name <> 'empty') FROM ({both})"))
    found["source_watermarks"] = View(_in_one_query(steps, "file_watermarks", "FROM file_watermarks"))
    return found | {name: View(f"SELECT * EXCLUDE ({rest}) FROM {wide}") for name, (wide, rest) in _NARROWER.items()}


def file_name(table: str, part: int | str) -> str:
    return "files.parquet" if table == "files" else f"part_{table}-{part}.parquet"


def unchanged_rows(name: str) -> str:
    is_usable = "EXISTS (FROM file_status WHERE status = 'covered')"
    return f"FROM stored_{name} ANTI JOIN stale_jobs USING (cluster, job_id) WHERE {is_usable}"


def _in_one_query(steps: Mapping[str, View], last: str, query: str) -> str:
    """The steps become common table expressions, which hide the views of the same names and are computed once.

    DuckDB lists the summary's `files.parquet` first, and opens it only after it has listed the other parts. So if the
    summary is replaced meanwhile, the query fails with "file not found", and never mixes two summaries.
    """
    parts = (
        f"{name} AS {'NOT MATERIALIZED' * (name == 'names')} ({steps[name].sql})"
        for name in catalog.in_order(steps, [last])
    )
    return f"WITH {', '.join(parts)} {query}"
