"""The descriptor of Maui."""

from pathlib import Path

from jobtide.changes.job_rules import BY_START_TIME, JobRules
from jobtide.schedulers.descriptor import Scheduler
from jobtide.schedulers.maui import cfg, header, headroom, log, preset, settings, showq, stats, unread

SCHEDULER = Scheduler(
    formats=(stats.FORMAT, showq.FORMAT, log.FORMAT, cfg.FORMAT, header.FORMAT),
    unread=unread.UNREAD,
    preset=preset.PRESET,
    jobs=JobRules(BY_START_TIME),
    trackers=(settings.Settings,),
    enrichers=(headroom.Headroom,),
    alert_rules=Path(__file__).with_name("rules.toml"),
)
