"""How a node's log is recognised, and the form in which its findings travel to the core."""

import re
from collections.abc import Iterable, Iterator

import msgspec

from jobtide.model.faults import LOGS, Burst, GpuCard, Settled
from jobtide.model.observations import Observation, Rejected
from jobtide.parsing import secrets
from jobtide.parsing.format import Format, Framing, Snapshot, UnreadOutput
from jobtide_connectors.capture import Capture

SYSLOG = "syslog"
# These patterns are also given to RE2.
CLOCK = r"\d\d:\d\d:\d\d"
ISO_TIME = rf"\d{{4}}-\d\d-\d\d[T ]{CLOCK}(?:\.\d+)?(?:Z|[+-]\d\d:?\d\d)?"
YEARLESS_TIME = rf"[A-Za-z]{{3}} {{1,2}}\d\d? {CLOCK}(?:\.\d+)?"
SYSLOG_TIME = rf"{ISO_TIME}|{YEARLESS_TIME}|\d{{10}}\.\d+|\w{{3}} \d{{4}}-\d\d-\d\d {CLOCK} (?:[A-Z]{{3,5}}|[+-]\d+)"
DMESG_TIME = rf"\d{{4}}-\d\d-\d\dT{CLOCK},\d+[+-]\d\d:?\d\d|\[\S{{1,12}} +\S{{1,12}} +\d\d? {CLOCK} \d{{4}}\]"
UPTIME = r"\[ *\d{1,9}\.\d{6}\]"

_STARTS = (
    rf"(?:<\d{{1,3}}>)?(?:{SYSLOG_TIME}) (?:[\w.:-]{{1,255}} )?[\w./@()-]{{1,100}}(?:\[\d+\])?:[ \[]",
    rf"<\d{{1,3}}>1 (?:{ISO_TIME}) \S",
    rf"(?:[a-z0-9]{{2,8}} *:[a-z]{{3,6}} *: |<\d{{1,3}}>)?(?:(?:{DMESG_TIME}) |{UPTIME})",
    r"\d{1,3},\d+,\d+,[-c+][^;\n]{0,200};",
    rf"\d{{4}}-\d\d-\d\d_{CLOCK}\.\d+[+-]\d{{4}}: ",
    r'\{[^\n]{0,8000}?"(?:_?_REALTIME_TIMESTAMP|_TRANSPORT|timereported|source_type|fromhost|sysloghost)" ?:',
    r'\{(?=[^\n]{0,8000}?"(?:@?timestamp|date)" ?:)[^\n]{0,8000}?"(?:message|MESSAGE|log)" ?:',
    rf"\[{ISO_TIME}\] (?:\[\d+\.\w+\] |slurmd (?:version|started)|task/affinity: |Launching batch|launch task )",
    r"NVRM: |Lustre(?:Error)?: \d|INFO: task [^\n]{1,40} blocked for |[^\n]{1,15} invoked oom-killer: ",
)
SIGNATURE = re.compile(f"^(?:{'|'.join(_STARTS)})".encode(), re.MULTILINE)
# What sudo, cron and the kernel's audit log say of a command. In JSON, the text ends with its string.
_REST = rb'((?:(?!"(?:, ?"[\w@.]+" ?:|\}))[^\n])*+)'
COMMAND_LINES = secrets.all_of(
    *(
        secrets.after(word, _REST)
        for word in (b" COMMAND=", b") CMD (", b") CMDEND (", b") CMDOUT (", b" proctitle=", b" argc=", b" cmd=")
    )
)
UNREAD = (UnreadOutput(rb"^__CURSOR=s=", "the journal's export format", "`journalctl -o json`"),)

Finding = Burst | GpuCard | Settled
_KINDS: dict[str, type[Finding]] = {"burst": Burst, "gpu": GpuCard, "settled": Settled}
_NAMES = {kind: name.encode() for name, kind in _KINDS.items()}


def for_core(findings: Iterable[Finding], like: Capture) -> Capture:
    """Without findings, it only shows that its source works. Only a poll, which can be late, stays timed."""
    data = b"".join(b"jobtide %b %b\n" % (_NAMES[type(each)], msgspec.json.encode(each)) for each in findings)
    undated = like.replace(stamp=None, scope=None, timed=like.next_at is not None)
    return undated.replace(kind="snapshot", format=FINDINGS.name, data=data, resumed=True, heading="", columns=None)


def _parse(snapshot: Snapshot) -> Iterator[Observation]:
    for number, line in enumerate(snapshot.text.split("\n")):
        try:
            if line.startswith("jobtide "):
                _, name, content = line.split(" ", 2)
                yield _checked(msgspec.json.decode(content, type=_KINDS[name]))
        except (ValueError, KeyError):
            yield Rejected("this is not a finding that jobtide wrote", number)


def _checked(finding: Finding) -> Finding:
    if isinstance(finding, Burst):
        times = 0, finding.began_at, finding.lead.at, finding.last_at, 1000 << 32
        has_marks = finding.marks and min(finding.marks) >= 0 and max(finding.marks) < 1 << 64
        is_inside = all(finding.began_at <= first <= last <= finding.last_at for first, last in finding.spans.values())
        if list(times) != sorted(times) or not is_inside or not (has_marks and 0 <= finding.pause <= 86_400_000):
            raise ValueError
    elif isinstance(finding, GpuCard) and not all(0 <= (each or 0) < 1 << 32 for each in finding.numbers):
        raise ValueError
    return finding


FINDINGS = Format(
    "findings", LOGS, re.compile(rb"^jobtide (?:burst|gpu|settled) \[", re.MULTILINE), _parse, Framing.LOG
)
