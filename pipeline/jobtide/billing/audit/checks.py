"""The checks, and what to do about a finding of each."""

from pathlib import Path

SLACK = 120  # seconds by which clocks and sources may differ
_REIMPORT = "`jobtide imports` lists the imports, and `jobtide undo` takes a wrong one back"
ADVICE = {
    "over_capacity": (
        "compare the jobs' sizes and times with the scheduler's, and correct them with `jobtide reconcile`;"
        " if the site lets jobs share, add an [[oversubscription]] to the config"
    ),
    "device_held_twice": (
        "see with `jobtide job` which job had already ended, and correct it with `jobtide reconcile`;"
        " if the site lets jobs share a GPU, add an [[oversubscription]] to the config"
    ),
    "runs_overlap": f"see with `jobtide job` which input gave the wrong run: {_REIMPORT}",
    "counted_twice": f"keep one of the two inputs: {_REIMPORT}",
    "no_sign_of_life": (
        "have the scheduler close or correct the jobs' records, and then ingest them or run `jobtide reconcile`"
    ),
    "still_running": (
        f"see with `jobtide job` which source reported the end, and check its time zone and cluster: {_REIMPORT}"
    ),
    "stated_total": "see with `jobtide job` which record is wrong, and ingest a corrected one",
    "accounting": (
        "fetch what the lake lacks with `jobtide reconcile`; for jobs that the scheduler does not know,"
        " `jobtide undo` takes their import back"
    ),
}


def sql_of(name: str) -> str:
    """A check's query gives `cluster`, `problem`, `display_id`, `began`, `ended`, `cpu_seconds` and `gpu_seconds`.

    Its rows with the same cluster and problem make up one finding.
    """
    return Path(__file__).with_name("sql").joinpath(f"{name}.sql").read_text()
