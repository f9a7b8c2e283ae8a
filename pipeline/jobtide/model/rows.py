"""The stored tables `jobs` and `gpu_allocations`. A row is a dictionary, with times in milliseconds."""

from typing import Any

Row = dict[str, Any]
TIME = "TIMESTAMPTZ"
LONGEST = 731 * 86400  # seconds that a run can last


def _columns(**names_by_type: str) -> dict[str, str]:
    return {name: kind for kind, names in names_by_type.items() for name in names.split()}


# What an attempt holds of one generic resource on one node. It is stored in the column `gres` of its row.
SHARE = {
    **_columns(VARCHAR="name type node", BIGINT="quantity", TIMESTAMPTZ="released_at", BOOLEAN="inferred"),
    "indices": "BIGINT[]",
    "ids": "VARCHAR[]",
}
JOBS = {
    **_columns(VARCHAR="cluster scheduler run_key job_id", BIGINT="attempt"),
    **_columns(VARCHAR="display_id array_job_id het_job_id name user_name account partition qos"),
    **_columns(BIGINT="time_limit_seconds", BOOLEAN="time_unlimited", VARCHAR="state native_state reason"),
    **_columns(BOOLEAN="inferred provisional", BIGINT="exit_code signal"),
    **_columns(TIMESTAMPTZ="submitted_at started_at ended_at", BIGINT="wait_seconds run_seconds suspended_seconds"),
    "nodes": "VARCHAR[]",
    **_columns(BIGINT="cpus memory_bytes gpus max_rss_bytes max_vm_bytes", DOUBLE="cpu_seconds"),
    **_columns(BIGINT="disk_read_bytes disk_write_bytes", TIMESTAMPTZ="eligible_at"),
    **_columns(BIGINT="eligible_wait_seconds task_count", VARCHAR="ended_by"),
    **_columns(BIGINT="billing", VARCHAR="wckey reservation"),
    **_columns(BIGINT="energy_joules peak_gpu_util_percent peak_gpu_memory_bytes peak_memory_bytes", VARCHAR="sluid"),
}
GPU_ALLOCATIONS = {
    **_columns(VARCHAR="cluster run_key job_id", BIGINT="attempt"),
    **_columns(VARCHAR="user_name account node gres_type", BIGINT="gpu_index"),
    **_columns(TIMESTAMPTZ="allocated_at released_at", DOUBLE="gpu_hours", BOOLEAN="inferred", VARCHAR="gpu_id"),
}
# The files have further columns, which the views of the same names leave out. Some depend on the order of the input.
SIGHTINGS = {
    **_columns(TIMESTAMPTZ="queued_at last_seen_at"),
    "sources": "VARCHAR[]",
    "listed_by": "VARCHAR[]",  # as in `Attempt`
    "is_presumed": "BOOLEAN",
}
STORED_JOBS = {
    **JOBS,
    **SIGHTINGS,
    "restarts": "BIGINT",
    "former_run_keys": "VARCHAR[]",
    "gres": "SHARE[]",
    **_columns(BIGINT="gres_detail source_rank revision version", TIMESTAMPTZ="changed_at"),
    # For the audit: what the records state, and the last poll that listed the attempt as running after its end.
    **_columns(BIGINT="stated_seconds stated_cpu_seconds", BOOLEAN="shares_cpus", TIMESTAMPTZ="listed_running_at"),
}
_OF_ATTEMPT = "display_id partition qos state started_at ended_at time_limit_seconds suspended_seconds"
STORED_GPUS = GPU_ALLOCATIONS | {name: JOBS[name] for name in _OF_ATTEMPT.split()} | SIGHTINGS
# For each source, the earliest and the latest time in its job events.
STORED_SOURCES = _columns(VARCHAR="cluster source", TIMESTAMPTZ="first_at reported_until")
TABLES = {"jobs": STORED_JOBS, "gpu_allocations": STORED_GPUS, "job_sources": STORED_SOURCES}


def gpus_of(job: Row) -> list[Row]:
    """Returns a row for each GPU that the attempt held, without the columns that it shares with the attempt."""
    rows, start, end = [], job["started_at"], job["ended_at"]
    for share in (share for share in job["gres"] or () if share["name"] == "gpu"):
        released, indices, ids = share["released_at"], share["indices"] or (), share["ids"] or ()
        # A reported release may come before the job's end, if the job shrank.
        if end is not None and (share["inferred"] or released is None or end < released):
            released = end
        hours = None
        if start is not None and released is not None and released - start <= LONGEST * 1000:
            # A record may say that the attempt has ended, but not when.
            is_untimed = share["inferred"] and not job["inferred"] and end is None and released <= start
            hours = None if is_untimed else max(released // 1000 - start // 1000, 0) / 3600
        held = {"node": share["node"], "gres_type": share["type"], "allocated_at": start, "released_at": released}
        held |= {"gpu_hours": hours, "inferred": job["inferred"] and share["inferred"]}
        for number in range(share["quantity"]):
            index = indices[number] if number < len(indices) else None
            rows.append(held | {"gpu_index": index, "gpu_id": ids[number] if number < len(ids) else None})
    return rows


def column_name(title: str) -> str:
    """Returns a column's title, as a person may have typed it, in the spelling of these tables."""
    return "_".join(title.strip(' \t\r"\ufeff').lower().split())
