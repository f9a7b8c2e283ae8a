"""What Slurm leaves in nodes' logs."""

from dataclasses import replace
from pathlib import Path

from jobtide.logs import formats
from jobtide.logs.catalogue import InNodeLogs, Relay
from jobtide.parsing.secrets import all_of
from jobtide.schedulers.slurm import controller_log, secrets, values

# A user may create cgroups of any name below their own, so only Slurm's places count.
_VERSION_1 = r"/slurm(?:_[^/]+)?/uid_\d+/job_(\d+)"
_VERSION_2 = rf"(?:/(?!user\.slice)[^/]+\.slice)*/(?:[^/]+_)?slurmstepd\.scope/(?:job_(\d+)|({values.SLUID}))"
IN_NODE_LOGS = InNodeLogs(
    daemons=("slurmd", "slurmstepd", "slurmctld", "slurmdbd"),
    cgroup=rf"(?:{_VERSION_1}|{_VERSION_2})(?:/|$)",
    faults=Path(__file__).with_name("faults.toml"),
    relay=Relay("slurmctld", controller_log.FORMAT.name, controller_log.HINT),
)
# A node's log is read where it is captured. One that reaches the core, as from an earlier release's archive, gives
# what the controller's lines in it say.
SYSLOG = replace(
    controller_log.FORMAT,
    name=formats.SYSLOG,
    signature=formats.SIGNATURE,
    secrets=all_of(secrets.IN_CONTROLLER_LOG, formats.COMMAND_LINES),
)
