"""The layout of a report folder."""

import re
from pathlib import Path, PurePath

_WANTED = re.compile(r"lprof_categorization\.csv|local_vars\.csv|topology[\w-]*\.html")
_PARTS = ("shared", "RESULTS")


def run_of(file: str) -> str:
    """Returns the name of the run that a file belongs to. One report may hold several runs."""
    path = PurePath(file)
    run = re.search(r"run_(\d+)$", path.parent.name) if _root(path) else None
    return f"{_root(path) or path.parent}#{run[1] if run else 0}"


def select_files(files: list[Path]) -> list[Path]:
    """Keeps only the files that describe a report's threads, out of the hundreds that it has."""
    wanted = {file for file in files if _WANTED.fullmatch(file.name)}
    roots = {root for file in wanted if (root := _root(file))}
    folders = {file.parent for file in wanted}

    def is_unneeded(file: Path) -> bool:
        return not roots.isdisjoint(file.parents) or (file.parent in folders and file.match("expert_*.csv"))

    return [file for file in files if file in wanted or not is_unneeded(file)]


def _root(file: PurePath) -> PurePath | None:
    """Returns the report's root for a file in shared/run_0/, shared/lprof_npsu_run_0/ or RESULTS/program_one_html/."""
    folder = file.parent
    usual = re.fullmatch(r"run_\d+|lprof\w*|.+_one_html", folder.name) and folder.parent.name in _PARTS
    return folder.parent.parent if usual else None
