"""The `audit` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec.structs import asdict

from jobtide.cli.options import Cluster, LakeOption, OptionalConfig, Output, OutputOption, Since, Until, Zone, lake_of
from jobtide.cli.output import print_figures, print_notes, print_rows
from jobtide.config.given import config_file_of, typed_time
from jobtide.lake.layout import Lake
from jobtide.queries.scope import Fetch, Scope
from jobtide.wording import counted
from jobtide_connectors.errors import JobtideError

if TYPE_CHECKING:
    from jobtide.billing.audit.evidence import Evidence
    from jobtide.lake.statements import Finding

Offline = Annotated[bool, typer.Option("--offline", help="Audit the lake alone, and ask no scheduler.")]
_IN_A_TABLE = ["check", "cluster", "jobs", "cpu_hours", "gpu_hours", "problem", "what_to_do"]


def audit(
    since: Since = None,
    until: Until = None,
    cluster: Cluster = None,
    tz: Zone = None,
    offline: Offline = False,
    lake: LakeOption = None,
    config: OptionalConfig = None,
    output: OutputOption = Output.table,
) -> None:
    """Look for figures that cannot be true. Exits with 1 if there is any.

    Each finding is a row with its `check`, `cluster`, `problem` and `what_to_do`. `jobs` has the display ids of up to
    1,000 jobs, of which a table shows six, and `job_count` says how many there are. `cpu_hours` and `gpu_hours` are the
    hours at stake: the surplus, or what is missing. Two checks may count the same hours. CSV and JSON also have
    `began_at` and `ended_at`, the first and the last moment concerned.
    """
    from jobtide.billing.audit import auditor
    from jobtide.lake.reader import Reader
    from jobtide.queries import caveats

    scope = Scope(typed_time("--since", since, tz), typed_time("--until", until, tz), cluster)
    folder = lake_of(lake, config)
    if not folder.exists():
        raise JobtideError("there is nothing to audit")
    reader = Reader(folder)
    evidence = gather(folder, config, offline, reader.fetch, scope)
    result = auditor.audit(reader, scope, evidence)
    print_findings(result.findings, output)
    print_notes(caveats.reach_notes(reader.fetch, scope, of_jobs=True))
    print_notes([*caveats.uncounted_notes(reader.fetch, scope, None), *result.notes])
    verdict = f"{counted(len(result.findings), 'finding')} in {counted(result.attempts, 'attempt')}"
    if not result.is_complete:
        verdict = f"the audit is incomplete, as a scheduler did not answer; the rest of it has {verdict}"
    elif evidence.books:
        verdict += f", compared with the accounting of {', '.join(book.cluster for book in evidence.books)}"
    print_notes([verdict])
    raise typer.Exit(1 if result.findings else 0)


def gather(lake: Lake, config: Path | None, offline: bool, fetch: Fetch, scope: Scope) -> "Evidence":
    """Without a config there is nobody to ask, so no scheduler's code is loaded."""
    from jobtide.billing.audit.evidence import Evidence

    if not (file := config_file_of(lake, config)):
        return Evidence()
    from jobtide.config.settings import load_config

    settings = load_config(file, lake.root)
    if offline or not any(source.preset for source in settings.source):
        return Evidence(settings.oversubscribed)
    from jobtide.runtime.inquiry import ask_all

    return ask_all(settings, fetch, scope)


def print_findings(findings: list["Finding"], output: Output) -> None:
    from jobtide.billing.audit.auditor import jobs_of
    from jobtide.lake.statements import Finding

    if output is not Output.table:
        print_rows(Finding.__struct_fields__, map(asdict, findings), output)
    elif findings:
        print_figures(_IN_A_TABLE, (asdict(each) | {"jobs": jobs_of(each)} for each in findings), output)
