"""Where schedulers plug in."""

from jobtide import maqao, maui, pbs, slurm, workqueue
from jobtide.changes.jobs import Jobs
from jobtide.changes.nodes import Nodes
from jobtide.changes.sources import Sources
from jobtide.changes.tracker import Tracker
from jobtide.maqao.folder import without_trimmings
from jobtide.maui.preset import PRESET as MAUI_PRESET
from jobtide.pbs.preset import PRESET as PBS_PRESET
from jobtide.slurm.preset import PRESET as SLURM_PRESET
from jobtide.workqueue.preset import PRESET as WORKQUEUE_PRESET

FORMATS = {fmt.name: fmt for fmt in (*slurm.FORMATS, *workqueue.FORMATS, *maui.FORMATS, *pbs.FORMATS, *maqao.FORMATS)}
TRACKERS: tuple[type[Tracker], ...] = (Jobs, Nodes, Sources, *workqueue.TRACKERS, *maui.TRACKERS, *maqao.TRACKERS)
PRESETS = {preset.name: preset for preset in (SLURM_PRESET, PBS_PRESET, MAUI_PRESET, WORKQUEUE_PRESET)}
SIEVES = (without_trimmings,)  # each takes the files found in a folder, and returns those worth reading
