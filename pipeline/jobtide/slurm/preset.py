"""How to watch a live Slurm so that no user can forge a record."""

import re
from collections.abc import Iterator

from jobtide.reading.preset import Advice, Poll, Preset

_COLUMNS = (
    "JobIDRaw,JobID,State,ExitCode,Submit,Start,End,ElapsedRaw,Suspended,Timelimit,NodeList,NCPUS,ReqTRES,AllocTRES,"
    "MaxRSS,MaxVMSize,AveDiskRead,AveDiskWrite,TotalCPU,User,Partition,QOS,Account,JobName"
)
# A name holds 1,024 bytes at most, and one row's delimiters alone are longer: no name can hold a row.
_DELIMITER = "|" + "~" * 46 + "|"
# Selecting by end time, unlike the default, includes jobs that were cancelled before they became eligible.
_ENDINGS = "BF,CA,CD,DL,F,NF,OOM,PR,RQ,RS,TO"
_ENV = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0", "TZ": "UTC", "LC_ALL": "C"}
# Inherited from a user's shell, these would narrow a poll that still looks whole.
_ENV |= {f"SQUEUE_{name}": "" for name in ("ACCOUNT", "LICENSES", "NAMES", "PARTITION", "QOS", "USERS")}
_ENV["SLURM_CLUSTERS"] = ""
# Without --local, a federation may show each cluster its siblings' jobs, which would be billed twice.
_SACCT = ("sacct", "--local", "--allusers", "--duplicates", "--parsable2", "--noconvert", f"--delimiter={_DELIMITER}")
_SPAN = (f"--state={_ENDINGS}", "--starttime={since}", "--endtime={until}")


def _settings(output: str) -> dict[str, str]:
    return dict(re.findall(r"^(\w+) += *(.*?) *$", output, re.MULTILINE))


def _min_job_age(settings: dict[str, str]) -> int | None:
    """None where finished jobs are never purged."""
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
    if (age := _min_job_age(settings)) and every >= age:
        yield f'MinJobAge is {age} s, so polls every {every:g} s miss endings: set every = "{max(age // 3, 1)}s"'
    if "gpu" in settings.get("GresTypes", "") and "gres/gpu" not in settings.get("AccountingStorageTRES", "gres/gpu"):
        yield "AccountingStorageTRES lacks gres/gpu, so the GPUs of jobs that no poll saw running stay unknown: add it"


PRESET = Preset(
    "slurm",
    (
        Poll(
            "queue",
            ("squeue", "--local", "--all", "--states=all", "--json"),
            "slurm-jobs-json",
            "it needs a running controller, and Slurm 21.08 or later built with JSON support",
            env=_ENV,
        ),
        Poll(
            "nodes",
            ("scontrol", "--local", "--all", "show", "node"),
            "slurm-nodes",
            "it needs a running controller",
            env=_ENV,
        ),
        Poll(
            "accounting",
            (*_SACCT, *_SPAN, f"--format={_COLUMNS}"),
            "sacct",
            'it needs slurmdbd; a site without accounting can set skip = ["accounting"]',
            slower=2,
            env=_ENV,
        ),
    ),
    ("scontrol", "squeue"),
    ("scontrol", "show", "config"),
    _suggest,
    _review,
    ("sacctmgr", "show", "config"),
)
