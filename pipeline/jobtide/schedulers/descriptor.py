"""Everything that the rest of jobtide knows about one scheduler."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from jobtide.changes.job_rules import DEFAULT_RULES, JobRules
from jobtide.changes.tracker import Tracker
from jobtide.parsing.format import Format, UnreadOutput
from jobtide.schedulers.enricher import Enricher
from jobtide.schedulers.preset import Preset


@dataclass(frozen=True)
class Scheduler:
    formats: tuple[Format, ...]  # if two signatures match at the same offset, the first format is chosen
    unread: tuple[UnreadOutput, ...] = ()  # outputs that are recognised only to say what to run instead
    preset: Preset | None = None  # how to watch it live
    jobs: JobRules = DEFAULT_RULES  # its id syntax, and its rule for attempts
    subject: Literal["jobs", "managers", "profiles"] = "jobs"  # what a gap in its sources may hide
    trackers: tuple[type[Tracker], ...] = ()  # for any observations of its own
    enrichers: tuple[type[Enricher], ...] = ()  # the fields that it offers to alert rules
    alert_rules: Path | None = None  # a TOML file of built-in rules
    views: Mapping[str, str] = field(default_factory=dict)  # by name, written as the files in lake/views are
    select_files: Callable[[list[Path]], list[Path]] = list  # chooses the files of a folder that `ingest` reads
