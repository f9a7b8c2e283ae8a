"""How to watch a live Slurm so that no user can forge a record."""

import re
from collections.abc import Iterator

from jobtide.schedulers.preset import Advice, Preset, PresetSource
from jobtide.schedulers.slurm.accounting_poll import SACCT, AccountingPoll
from jobtide.schedulers.slurm.awaited import Awaited
from jobtide.schedulers.slurm.missed_gpus import SHOW_NODES, MissedGpus, NodePoll
from jobtide.schedulers.slurm.queue_poll import SQUEUE, QueuePoll
from jobtide.schedulers.slurm.rest_poll import REFUSALS, RestPoll
from jobtide_connectors.poll import Poll, Run

_ENV = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0", "TZ": "UTC", "LC_ALL": "C"}
# If inherited from a user's shell, these would change a poll's format, or filter it while it still looks complete.
_SQUEUE_VARIABLES = (
    "ACCOUNT LICENSES NAMES PARTITION QOS USERS STATES ARRAY FORMAT FORMAT2 PRIORITY FEDERATION SIB SIBLING"
)
_ENV |= {f"SQUEUE_{name}": "" for name in _SQUEUE_VARIABLES.split()} | {"SLURM_CLUSTERS": ""}


def _custom_polls(run: Run, live: bool) -> dict[str, Poll]:
    awaited, missed = Awaited(), MissedGpus()
    return {
        "queue": QueuePoll(run, awaited, missed),
        "nodes": NodePoll(run, missed),
        "accounting": AccountingPoll(run, awaited if live else None),
    }


def _cluster_in(output: str) -> str | None:
    """Finds the cluster's name in `scontrol show config`, a JSON reply, jobcomp or the controller's log."""
    found = re.search(r'(?:^ClusterName += *|"cluster": *"| Cluster=| started on cluster )([\w.-]+)', output, re.M)
    return found[1] if found else None


def _settings(output: str) -> dict[str, str]:
    return dict(re.findall(r"^(\w+) += *(.*?) *$", output, re.MULTILINE))


def _min_job_age(settings: dict[str, str]) -> int | None:
    """Returns None if finished jobs are never purged."""
    return int(found[0]) or None if (found := re.match(r"\d+", settings.get("MinJobAge", "300"))) else None


def _suggest(output: str) -> Advice:
    settings = _settings(output)
    every = max(min(30, (_min_job_age(settings) or 300) // 3), 1)
    accounted = "slurmdbd" in settings.get("AccountingStorageType", "slurmdbd")
    return Advice(settings.get("ClusterName"), every, [] if accounted else ["accounting"])


def _review(output: str, every: float, login: str) -> Iterator[str]:
    settings = _settings(output)
    privileged = login in ("root", settings.get("SlurmUser", "").partition("(")[0])
    private = ",".join(re.findall(r"^PrivateData += *(\S*)", output, re.MULTILINE))  # slurmdbd has its own
    for hidden in sorted({"jobs", "nodes"} & set(private.lower().split(","))):
        if not privileged:
            yield (
                f"PrivateData hides other users' {hidden} from {login}, unless it is a Slurm operator, and polls still"
                f" look complete: run as SlurmUser, or `sacctmgr modify user {login} set AdminLevel=Operator`"
            )
    of_database = _settings(output.rpartition("SlurmDBD configuration")[2]).get("PrivateData", "")
    if not privileged and (trimmed := sorted({"accounts", "users"} & set(of_database.lower().split(",")))):
        yield (
            f"PrivateData hides {' and '.join(trimmed)} from {login}, unless it is a Slurm operator, so the tree of"
            f" accounts is incomplete, and so are the totals of parent accounts and their budgets: run as SlurmUser, or"
            f" `sacctmgr modify user {login} set AdminLevel=Operator`"
        )
    if (age := _min_job_age(settings)) and every >= age:
        yield f'MinJobAge is {age} s, so polls every {every:g} s miss endings: set every = "{max(age // 3, 1)}s"'
    if "gpu" in settings.get("GresTypes", "") and "gres/gpu" not in settings.get("AccountingStorageTRES", "gres/gpu"):
        yield "AccountingStorageTRES lacks gres/gpu, so the GPUs of jobs that no poll saw running stay unknown: add it"


PRESET = Preset(
    "slurm",
    (
        PresetSource("queue", "slurm-queue", "it needs a running controller", command=SQUEUE, env=_ENV),
        PresetSource("nodes", "slurm-nodes", "it needs a running controller", command=SHOW_NODES, env=_ENV),
        PresetSource(
            "accounting",
            "slurm-accounting",
            'it needs slurmdbd; a site without accounting can set skip = ["accounting"]',
            command=SACCT,
            slower=2,
            env=_ENV,
        ),
    ),
    ("scontrol", "squeue", "sacct"),
    ("scontrol", "show", "config"),
    _suggest,
    _review,
    ("sacctmgr", "show", "config"),
    custom_polls=_custom_polls,
    poll_for_url=RestPoll.of,
    refusals=REFUSALS,
    cluster_in=_cluster_in,
    other_cluster_options=("-M", "-L", "--cluster", "--allclusters"),
)
