"""The descriptor of MAQAO."""

from pathlib import Path

from jobtide.schedulers.descriptor import Scheduler
from jobtide.schedulers.maqao import folder, lprof, profiles, topology

SCHEDULER = Scheduler(
    formats=(topology.TEXT_FORMAT, topology.HTML_FORMAT, lprof.THREADS_FORMAT, lprof.VARIABLES_FORMAT),
    trackers=(profiles.Profiles,),
    enrichers=(profiles.WorstBalance,),
    alert_rules=Path(__file__).with_name("rules.toml"),
    select_files=folder.select_files,
)
