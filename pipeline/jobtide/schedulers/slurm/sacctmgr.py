"""Parses the tree of accounts, from `sacctmgr -P show account withassoc` or `sacctmgr -P show assoc`."""

import re
from collections.abc import Iterator

from jobtide.model.observations import AccountReport, Observation, Rejected
from jobtide.parsing.format import Format, Framing, Snapshot
from jobtide.schedulers.slurm import values

# The description comes last, because it may contain the delimiter.
COLUMNS = "format=Cluster,Account,ParentName,User,Descr"
_HEADER = r"^(?:[\w /]*\|)*?(?:Account\|(?:[\w /]*\|)*?Par(?:ent| )Name|Par(?:ent| )Name\|(?:[\w /]*\|)*?Account)\b.*"


def parse(snapshot: Snapshot) -> Iterator[Observation]:
    if not (header := re.search(_HEADER, snapshot.text, re.MULTILINE | re.IGNORECASE)):
        raise ValueError(f"expected the output of `sacctmgr -P show account withassoc {COLUMNS}`")
    names = header[0].strip().lower().replace("par name", "parentname").split("|")
    first = snapshot.text.count("\n", 0, header.end())
    for number, line in enumerate(snapshot.text[header.end() :].split("\n"), first):
        if not (cells := [cell.strip() for cell in line.split("|", len(names) - 1)])[0] and len(cells) == 1:
            continue
        row = dict(zip(names, cells, strict=False))
        try:
            if len(cells) < len(names):
                raise ValueError(f"the row does not fit the {len(names)} columns of the header")
            # A user's association has no parent, and neither has an account that is not on this cluster.
            if not row.get("user") and (row["parentname"] or row["account"] == "root"):
                at, cluster = snapshot.as_of, values.cluster(row.get("cluster"))
                yield AccountReport(row["account"], at, row["parentname"] or None, row.get("descr") or None, cluster)
        except ValueError as error:
            yield Rejected(str(error), number, line[:200])


def _clusters(snapshot: Snapshot) -> set[str]:
    return {each.cluster for each in parse(snapshot) if isinstance(each, AccountReport) and each.cluster}


_SIGNATURE = re.compile(_HEADER.encode(), re.MULTILINE | re.IGNORECASE)
FORMAT = Format("sacctmgr", "slurm", _SIGNATURE, parse, Framing.LISTING, dated_by_file=True, clusters=_clusters)
