"""The process in which `jobtide run` publishes. It takes the lake and the settings as JSON on standard input."""

import json
import os
import sys
from pathlib import Path

from jobtide.config.iceberg import Iceberg
from jobtide.iceberg.publication import publish
from jobtide.lake.layout import Lake
from jobtide_connectors.errors import JobtideError

if __name__ == "__main__":
    os.nice(10)  # capture comes first
    lake, settings, keep_jobs = json.load(sys.stdin)
    try:
        publish(Lake(Path(lake)), Iceberg.model_validate(settings), keep_jobs)
    except JobtideError as error:
        sys.exit(" ".join(str(error).split()))
