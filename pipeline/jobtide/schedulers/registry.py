"""The descriptors of all schedulers, and all input formats."""

from importlib import import_module

from jobtide.logs import formats as logs
from jobtide.schedulers.descriptor import Scheduler
from jobtide.schedulers.folders import FOLDERS
from jobtide.schedulers.table.advice import HOW_TO_MAP, with_advice
from jobtide.telemetry import nvidia_dmon, nvidia_query, nvidia_smi, pages, replies

__all__ = ["FORMATS", "HOW_TO_MAP", "PRESETS", "SCHEDULERS", "UNREAD", "scheduler_named", "with_advice"]

SCHEDULERS: list[Scheduler] = [import_module(f"{__package__}.{folder}.scheduler").SCHEDULER for folder in FOLDERS]
FORMATS = {fmt.name: fmt for each in SCHEDULERS for fmt in each.formats}
_OF_NODES = (pages.FORMAT, replies.FORMAT, nvidia_smi.FORMAT, nvidia_dmon.FORMAT, nvidia_query.FORMAT, logs.FINDINGS)
FORMATS |= {fmt.name: fmt for fmt in _OF_NODES}
UNREAD = [output for each in SCHEDULERS for output in each.unread] + list(logs.UNREAD)
PRESETS = {each.preset.name: each.preset for each in SCHEDULERS if each.preset}
_BY_NAME = {fmt.scheduler: each for each in SCHEDULERS for fmt in each.formats}  # as in the column `scheduler`
_UNKNOWN = Scheduler(())


def scheduler_named(name: str | None) -> Scheduler:
    return _BY_NAME.get(name or "", _UNKNOWN)
