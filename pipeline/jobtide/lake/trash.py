"""Holds the folders that a merge has replaced or retention has removed, and the temporary files of upkeep."""

import re
import shutil
import uuid
from pathlib import Path

from jobtide.lake.layout import Lake
from jobtide_connectors import clock

GRACE = 600  # seconds that a folder is kept, for readers who are listing it
_NAME = re.compile(r"(\d+)-[0-9a-f]{32}")


def new_name(lake: Lake) -> Path:
    (folder := lake.state / "trash").mkdir(exist_ok=True)
    return folder / f"{clock.now():.0f}-{uuid.uuid4().hex}"


def empty(lake: Lake) -> None:
    """Deletes old trash, and empties the files of recent trash, whose names a reader may still be listing.

    Files that jobtide did not create, such as those that NFS keeps for a reader, are left alone.
    """
    for folder in (lake.state / "trash").glob("*"):
        if not (named := _NAME.fullmatch(folder.name)):
            continue
        if abs(clock.now() - int(named[1])) > GRACE:
            shutil.rmtree(folder, ignore_errors=True)
            continue
        for path in folder.rglob("[!.]*"):
            if path.is_file() and path.stat().st_size:
                (blank := folder.with_name("blank")).touch()
                blank.replace(path)  # a reader that has the file open still sees the old content
