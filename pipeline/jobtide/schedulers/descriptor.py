"""How jobtide watches one scheduler, and reads its output."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from pathlib import Path

from jobtide.changes.job_rules import DEFAULT_RULES, JobRules
from jobtide.changes.tracker import Tracker
from jobtide.logs.catalogue import InNodeLogs
from jobtide.parsing.format import Format, UnreadOutput
from jobtide.schedulers.accounting import Accounting
from jobtide.schedulers.enricher import Enricher
from jobtide.schedulers.preset import Preset
from jobtide_connectors.poll import Run


@dataclass(frozen=True)
class Scheduler:
    formats: tuple[Format, ...]  # if two signatures match at the same offset, the first format is chosen
    unread: tuple[UnreadOutput, ...] = ()  # outputs that are recognised only to say what to run instead
    preset: Preset | None = None  # how to watch it live
    jobs: JobRules = DEFAULT_RULES  # its id syntax, and its rule for attempts
    trackers: tuple[type[Tracker], ...] = ()  # for any observations of its own
    enrichers: tuple[type[Enricher], ...] = ()  # the fields that it offers to alert rules
    alert_rules: Path | None = None  # a TOML file of built-in rules
    select_files: Callable[[list[Path]], list[Path]] = list  # chooses the files of a folder that `ingest` reads
    in_node_logs: InNodeLogs = field(default_factory=InNodeLogs)
    accounting: Accounting | None = None  # what `audit` compares the lake's hours with
    # Asks in which partitions several jobs may hold one CPU, and how many.
    oversubscription: Callable[[Run], Coroutine[None, None, dict[str, int]]] | None = None
