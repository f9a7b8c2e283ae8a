"""MAQAO ONE View: the threads of one profiled run, and how long each worked."""

from jobtide.maqao import lprof, topology
from jobtide.maqao.profiles import Profiles

FORMATS = (topology.TEXT_FORMAT, topology.HTML_FORMAT, lprof.THREADS_FORMAT, lprof.VARIABLES_FORMAT)
TRACKERS = (Profiles,)
