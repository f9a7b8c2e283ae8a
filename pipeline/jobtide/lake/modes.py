"""Keeps a new lake, and what is copied out of a lake, from other users: it tells what each of them ran."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from jobtide_connectors.errors import JobtideError


def is_open(path: Path) -> bool:
    return bool(path.stat().st_mode & stat.S_IRWXO)


def close(path: Path, like: Path | None = None) -> None:
    """Leaves a file or folder to its owner, and to the group with which the folder `like` is shared, if any."""
    mode = stat.S_IRWXU
    # If everyone may enter `like`, its group's access came from the umask, and was nobody's choice.
    if like and like.exists() and not is_open(like) and (shared := like.stat().st_mode & stat.S_IRWXG):
        with suppress(OSError):  # only a member may give a file to a group
            os.chown(path, -1, like.stat().st_gid)
            mode |= shared
    try:
        path.chmod(mode | path.stat().st_mode & 0o7000 if path.is_dir() else mode & 0o666)
    except PermissionError as error:
        raise JobtideError(
            f"cannot close {path} to other users ({error.strerror}): name a new folder, or one that is yours"
        ) from None


def make_folder(path: Path, like: Path | None = None) -> None:
    """Makes a closed folder, or closes an empty one. One that holds anything is someone's, and stays as it is."""
    if not path.exists():
        path.mkdir(0o700, parents=True, exist_ok=True)
        close(path, like)
    elif is_open(path) and is_empty(path):
        close(path, like)


def make_file(path: Path, like: Path | None = None) -> None:
    """Makes a file that is closed before it has any content."""
    path.touch(0o600)
    close(path, like)


def is_empty(folder: Path) -> bool:
    return all(path.name == "lost+found" for path in folder.glob("*"))
