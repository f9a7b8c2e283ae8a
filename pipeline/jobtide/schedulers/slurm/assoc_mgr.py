"""Parses `scontrol show assoc_mgr`: the limits of associations and QOS with their use, and the fair shares."""

import re
from collections.abc import Iterator

from jobtide.model.observations import Observation, Rejected
from jobtide.model.quotas import FairShare, Holder, Limit, QuotaReport
from jobtide.parsing import secrets
from jobtide.parsing.format import Format, Framing, Snapshot
from jobtide.parsing.records import starting_with

COMMAND = ("scontrol", "show", "assoc_mgr", "flags=assoc,qos")
TITLE = b"Current Association Manager state"
_RECORD = re.compile(r"^(?=ClusterName=|QOS=|UserName=)", re.MULTILINE)
_ASSOCIATION = re.compile(r"ClusterName=\S* Account=(.+?) UserName=(?:(\S+?)\(\w+\))? Partition=(\S*) ")
_QOS = re.compile(r"QOS=(.+?)\(\d+\)\s")
_MEMBER = re.compile(r"\s([^\s=(]+)(?:\(\w+\))?\s+(?=MaxJobsP([AU])=)")
_SETTING = re.compile(r"\b((?:Grp|Max)\w+)=(\S+)")
_AMOUNT = re.compile(r"(?:^|,)(?:([^=,]{1,100})=)?(\d{1,19})(?:\((\d{1,19}(?:\.\d+)?)\))?(?=,|$)")
_SHARES = re.compile(
    r"SharesRaw/Norm/Level/Factor=(\d{1,10})/([\d.]{1,30})/\d+/([\d.]{1,30})\s+"
    r"UsageRaw/Norm/Efctv=([\d.]{1,30})/[\d.]+/([\d.]{1,30})"
)
_OF_PARENT = 0x7FFFFFFF  # shares
_SUFFIXES = {
    "RunMins": "runminutes",
    "Mins": "minutes",
    "PU": "peruser",
    "PA": "peraccount",
    "PJ": "perjob",
    "PN": "pernode",
}


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    number = 0
    for record in _RECORD.split(snapshot.text):
        try:
            if record.startswith("ClusterName="):
                yield _association(record.partition("Comment=")[0], snapshot.as_of)
            elif record.startswith("QOS="):
                yield from _qos(record, snapshot.as_of)
        except ValueError as error:
            yield Rejected(str(error), number)
        number += record.count("\n")


def _association(record: str, at: float) -> QuotaReport:
    if not (
        (named := _ASSOCIATION.match(record)) and (figures := _SHARES.search(record)) and "MinPrioThresh=" in record
    ):
        raise ValueError("the association's record is cut short, or is not as Slurm prints it")
    account, user, partition = named.groups()
    shares, allotted, factor, usage, effective = map(float, figures.groups())
    # An account's Max limits are only what its users inherit, and it has no factor of its own.
    limits = {name: limit for name, limit in _limits(record, "assoc") if user or name.startswith("Grp")}
    share = FairShare(
        None if shares >= _OF_PARENT else int(shares), allotted, usage, effective, factor if user else None
    )
    return QuotaReport(Holder(account, user, partition or None), at, limits, share)


def _qos(record: str, at: float) -> Iterator[QuotaReport]:
    if not ((named := _QOS.match(record)) and "Account Limits" in record):
        raise ValueError("the record of the QOS is cut short, or is not as Slurm prints it")
    own, *members = _MEMBER.split(record)
    yield QuotaReport(Holder(qos=named[1]), at, dict(_limits(own, "qos")))
    for name, kind, text in zip(members[::3], members[1::3], members[2::3], strict=True):
        if kind == "A":
            yield QuotaReport(Holder(account=name, qos=named[1]), at, dict(_limits(text, "")))
        elif not name.isdecimal():  # before 22.05, only the uid is given
            yield QuotaReport(Holder(user_name=name, qos=named[1]), at, dict(_limits(text, "qos")))


def _limits(text: str, prefix: str) -> Iterator[tuple[str, Limit]]:
    for setting, amounts in _SETTING.findall(text):
        for resource, allowed, used in _AMOUNT.findall(amounts):
            limit = Limit(prefix + _reason(setting, resource), float(allowed), float(used) if used else None)
            yield f"{setting} {resource}".strip(), limit


def _reason(setting: str, resource: str) -> str:
    """For example, GrpTRESMins of gres/gpu holds a job back with the reason AssocGrpGRESMinutes."""
    spelled = re.sub("|".join(_SUFFIXES), lambda suffix: _SUFFIXES[suffix[0]], setting)
    return spelled.replace("TRES", resource.partition("/")[0]).lower()


FORMAT = Format(
    "assoc-mgr",
    "slurm",
    re.compile(b"^" + TITLE, re.MULTILINE),
    parse,
    Framing.LISTING,
    dated_by_file=True,
    records=starting_with(rb"(?:ClusterName|QOS|UserName)="),
    secrets=secrets.matches(rb"(?:UserName=|\n {6})[^\s(=]{1,256}+\((\d++)"),  # uids, which are not needed
)
