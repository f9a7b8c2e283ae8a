"""What an audit asks Grid Engine: the records of `qacct -j`, of which it reads only what qacct's own totals add up."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from jobtide.schedulers.accounting import Accounting, Booked
from jobtide.schedulers.gridengine.preset import PRESET
from jobtide_connectors.poll import Span

_TIME_FORMS = ("%a %b %d %H:%M:%S %Y", "%m/%d/%Y %H:%M:%S", "%Y-%m-%d %H:%M:%S")


def _read(output: str, span: Span) -> Iterator[Booked]:
    for record in re.split(r"^={10,}$", output, flags=re.MULTILINE)[1:]:
        fields = dict(re.findall(r"^(\w+) +(\S.*?) *$", record, re.MULTILINE))
        if "qname" not in fields:
            continue  # the summary
        try:
            task, project = fields["taskid"], fields["project"]
            job_id = fields["jobnumber"] + (f".{task}" if task.isdecimal() else "")
            began, ended = _time(fields["start_time"]), _time(fields["end_time"])
            seconds, slots = round(float(fields["ru_wallclock"].removesuffix("s"))), int(fields["slots"])
        except KeyError as error:
            raise ValueError(f"a record of qacct lacks {error}") from None
        if began and ended and fields.get("pe_taskid", "NONE") == "NONE":
            # After `qdel -f` the time is 0. Some versions do not say which records are a parallel job's tasks.
            may_be_task = "pe_taskid" not in fields and fields.get("granted_pe", "NONE") != "NONE"
            is_unknown = may_be_task or (not seconds and ended > began)
            stated = None if is_unknown else min(seconds, ended - began)  # a parallel job's may add up its tasks
            yield Booked(job_id, "" if project == "NONE" else project, began, ended, stated, slots, None)


def _time(text: str) -> int | None:
    """qacct is run in UTC."""
    if text == "-/-":
        return None
    for form in _TIME_FORMS:
        with suppress(ValueError):
            return int(datetime.strptime(text.partition(".")[0], form).replace(tzinfo=UTC).timestamp())
    raise ValueError(f"cannot read qacct's time {text[:40]!r}")


ACCOUNTING = Accounting(
    lambda run: PRESET.custom_polls(run, False)["qacct"],
    _read,
    tolerance=10,
    counts_suspension=True,
    lists_requeues=False,
)
