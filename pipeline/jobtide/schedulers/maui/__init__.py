"""Maui and Moab. They only decide what runs. PBS owns the jobs, so its report of how a job ended is preferred."""

from pathlib import Path

from jobtide.schedulers.dialect import Dialect

# Each resource's limit under both its names, and the slots that built-in entries take.
TABLES = {
    "nodes": ("MAX_MNODE", "MMAX_NODE", 0),
    "nodes_per_job": ("MAX_MNODE_PER_JOB", "", 0),
    "tasks_per_job": ("MAX_MTASK", "MAX_MTASK_PER_JOB", 0),
    "classes": ("MAX_MCLASS", "MMAX_CLASS", 3),
    "queued_jobs": ("MMAX_JOB", "MAX_MJOB", 1),
}
_ROWS = ", ".join(repr((resource, *table)) for resource, table in TABLES.items())
_VIEWS = sorted(Path(__file__).with_name("views").glob("*.sql"))
DIALECT = Dialect(views={path.stem: path.read_text().replace("$tables", _ROWS) for path in _VIEWS})
