"""The list of schedulers, and their dialects. Unlike `registry`, it imports no parser, so questions start quickly."""

from importlib import import_module

from jobtide.schedulers.dialect import Dialect

# To add a scheduler, name its folder here.
FOLDERS = ("slurm", "pbs", "maui", "workqueue", "maqao", "htcondor", "gridengine", "lsf", "table")

DIALECTS: dict[str, Dialect] = {
    folder: getattr(import_module(f"{__package__}.{folder}"), "DIALECT", Dialect()) for folder in FOLDERS
}
BY_NAME = {name: each for folder, each in DIALECTS.items() for name in (folder, *each.other_names)}
