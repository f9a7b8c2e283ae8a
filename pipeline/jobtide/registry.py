"""Where schedulers plug in."""

from jobtide import slurm, workqueue
from jobtide.changes.jobs import Jobs
from jobtide.changes.nodes import Nodes
from jobtide.changes.sources import Sources
from jobtide.changes.tracker import Tracker
from jobtide.slurm.preset import PRESET as SLURM_PRESET

FORMATS = {fmt.name: fmt for fmt in (*slurm.FORMATS, *workqueue.FORMATS)}
TRACKERS: tuple[type[Tracker], ...] = (Jobs, Nodes, Sources, *workqueue.TRACKERS)
PRESETS = {preset.name: preset for preset in (SLURM_PRESET,)}
