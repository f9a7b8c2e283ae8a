"""What an `ingest` has handed to Kafka. The lake may not have it yet, and the next import is compared with it too.

It names no person and no job, so `forget` has nothing to do here.
"""

import time
from pathlib import Path

from jobtide.lake.layout import Lake
from jobtide.lake.reader import Reader
from jobtide.lake.sql import path_literal

KEPT = 7 * 86400  # seconds, as long as a broker keeps messages by default
_STARTS = "SELECT cluster, account, started_at AS began_at, start_digest(cluster, job_id, started_at) AS start_digest"


def note(lake: Lake, import_id: str, offered: Lake) -> None:
    for path in _folder(lake).glob("*.parquet"):
        if time.time() - path.stat().st_mtime > KEPT:
            path.unlink()
    _folder(lake).mkdir(exist_ok=True)
    draft = _folder(lake) / f"{import_id}.draft"
    Reader(offered).fetch(f"COPY ({_STARTS} FROM jobs) TO {path_literal(draft)} (FORMAT parquet)")
    draft.replace(draft.with_suffix(".parquet"))


def withdraw(lake: Lake, import_id: str) -> None:
    (_folder(lake) / f"{import_id}.parquet").unlink(missing_ok=True)


def query(lake: Lake) -> str | None:
    files = ", ".join(map(path_literal, sorted(_folder(lake).glob("*.parquet"))))
    return f"FROM read_parquet([{files}])" if files else None


def _folder(lake: Lake) -> Path:
    return lake.state / "in_transit"
