"""PBS, in both its families: Torque, and OpenPBS or PBS Pro."""

from jobtide.pbs import accounting, nodes, qstat

FORMATS = (accounting.FORMAT, qstat.TEXT_FORMAT, qstat.JSON_FORMAT, nodes.TEXT_FORMAT, nodes.JSON_FORMAT)
