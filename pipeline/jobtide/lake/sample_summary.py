"""The summary of GPU samples: the stored results of `measure_gpus`, in one file for each day.

A stored row is used only if its stretch of time is still asked for, and the files of its day are unchanged. So this
summary may be stale, missing or deleted without changing any answer.
"""

from xxhash import xxh3_64_hexdigest

from jobtide.lake import catalog, gpu_map, sample_files
from jobtide.lake.catalog import VIEWS, View

VERSION = xxh3_64_hexdigest(VIEWS["measure_gpus"].sql.encode())
_COLUMNS = dict.fromkeys(("cluster", "host"), "VARCHAR") | dict.fromkeys(("day", "began", "ended"), "BIGINT")
_COLUMNS |= dict.fromkeys(("signature", "card", "other_card"), "UBIGINT")
_COLUMNS |= dict.fromkeys(("gpu_index", "minor_number", "mig_instance"), "INTEGER")
_COLUMNS |= {"is_mig": "BOOLEAN"} | dict.fromkeys(("sampled_after", "sampled_millis", "idle_millis"), "BIGINT")
_COLUMNS |= {"percent_millis": "DOUBLE", "peak_memory_bytes": "BIGINT", "energy_joules": "DOUBLE"}
_COLUMNS |= dict.fromkeys(("spinning_millis", "unjudged_millis", "resting_samples"), "BIGINT")
_COLUMNS |= {"by_log_watts": "STRUCT(key INTEGER, value UBIGINT)[]", "resting_watts": "DOUBLE"}


def views(root: str, samples: str | None) -> dict[str, View]:
    """Returns the views that read files. `root` is SQL for the lake's path, and `samples` for the files of samples."""
    listed = f"SELECT parse_filename(filename) AS name, size FROM read_blob({samples})"
    return {
        "gpu_samples": View(sample_files.rows(samples)),
        "gpu_sample_files": View(listed if samples else "SELECT '' AS name, 0 AS size WHERE false"),
        "gpu_summary": View(catalog.scan(_COLUMNS, f"{root} || '/gpu_summary/{VERSION}-*.parquet'")),
        "gpu_map": View(catalog.scan(gpu_map.COLUMNS, f"{root} || '/gpu_map*.parquet'")),
    }
