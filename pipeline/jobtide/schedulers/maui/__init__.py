"""Maui and Moab. They only decide what runs. PBS owns the jobs, so its report of how a job ended is preferred."""

from jobtide.schedulers.dialect import Dialect, views_beside

# Each resource's limit under both its names, and the slots that built-in entries take.
TABLES = {
    "nodes": ("MAX_MNODE", "MMAX_NODE", 0),
    "nodes_per_job": ("MAX_MNODE_PER_JOB", "", 0),
    "tasks_per_job": ("MAX_MTASK", "MAX_MTASK_PER_JOB", 0),
    "classes": ("MAX_MCLASS", "MMAX_CLASS", 3),
    "queued_jobs": ("MMAX_JOB", "MAX_MJOB", 1),
}
_ROWS = ", ".join(repr((resource, *table)) for resource, table in TABLES.items())
DIALECT = Dialect(views={name: sql.replace("$tables", _ROWS) for name, sql in views_beside(__file__).items()})
