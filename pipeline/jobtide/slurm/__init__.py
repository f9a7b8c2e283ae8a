"""Slurm, in all the ways that it speaks."""

from jobtide.slurm import (
    accounting_table,
    controller_log,
    job_json,
    job_text,
    jobcomp,
    node_json,
    node_text,
    queue_table,
    sacct,
)

FORMATS = (
    job_text.FORMAT,
    job_json.FORMAT,
    queue_table.FORMAT,
    node_text.FORMAT,
    node_json.FORMAT,
    accounting_table.FORMAT,  # its header would also pass for sacct's
    sacct.FORMAT,
    jobcomp.FORMAT,
    controller_log.FORMAT,
)
