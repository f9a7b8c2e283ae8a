"""Maui and Moab. They only decide what runs: PBS owns the jobs, and knows better how they ended."""

from jobtide.maui import cfg, header, log, showq, stats
from jobtide.maui.settings import Settings

FORMATS = (stats.FORMAT, showq.FORMAT, log.FORMAT, cfg.FORMAT, header.FORMAT)
TRACKERS = (Settings,)
