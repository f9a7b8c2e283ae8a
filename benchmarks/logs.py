"""Nodes' logs: two million lines of 2,000 nodes by `ingest`, by `tail` and through Kafka.

Usage: python -m benchmarks.logs [ingest] [tail] [kafka] [storm]
"""

import shutil
import sys
import tempfile
from pathlib import Path
from random import Random

from benchmarks.measuring import apart, jobtide, kafka_section, measure, middle
from scripts.kafka import JarBroker
from tests.support.kit import Site
from tests.support.node_logs import line, oom, xid

LINES, NODES, DAYS = 2_000_000, 2000, 3
SOURCE = '[[source]]\nname = "logs"\ntail = "{}"\n'
# Four fifths are of programs that are kept. The share of each shape is its weight.
USUAL = {
    ("kernel", '[{uptime:12.6f}] audit: type=1400 audit({n}.{m}:{k}): apparmor="STATUS" operation="profile_load"'): 15,
    ("kernel", "[{uptime:12.6f}] Lustre: work-OST{k:04x}-osc-ffff{n:08x}: Connection restored to 10.1.{k}.4@o2ib"): 15,
    ("kernel", "[{uptime:12.6f}] IPv6: ADDRCONF(NETDEV_CHANGE): veth{n:x}: link becomes ready"): 15,
    ("slurmd[{m}]", "task/affinity: batch_bind: job {n} CPU final HW mask for node: 0x{n:016X}"): 15,
    ("slurmd[{m}]", "Launching batch job {n} for UID {m}"): 10,
    ("slurmstepd[{m}]", "task/cgroup: _memcg_initialize: job: alloc={k}000MB mem.limit={k}000MB"): 10,
    ("systemd[1]", "Started session-{n}.scope - Session {n} of User u{k}."): 10,
    ("sshd[{m}]", "Accepted publickey for u{k} from 10.0.{k}.7 port {m} ssh2: ED25519 SHA256:{n:x}"): 10,
}
# liblognorm's rules for the same envelope, and for the faults that this log has.
FAULT_RULES = """
rule=xid:NVRM: Xid (PCI:%pci:char-to:)%): %code:number%, %text:rest%
rule=oom:oom-kill:constraint=%constraint:char-to:,%,%text:rest%
rule=oom:Memory cgroup out of memory: Killed process %pid:number% %text:rest%
rule=:%message:rest%"""
RULES = f"""version=2
prefix=%time:date-rfc5424% %node:word% kernel: {FAULT_RULES}
prefix=%time:date-rfc5424% %node:word% kernel: [%uptime:char-to:]%] {FAULT_RULES}
prefix=
rule=:%time:date-rfc5424% %node:word% %program:char-to:[%[%pid:number%]: %message:rest%
"""


def write_log(path, is_storm):
    """One line in a hundred tells of a fault, or in a storm every line."""
    pick, shapes, weights, count = Random(1), list(USUAL), list(USUAL.values()), 0
    with path.open("w") as file:
        while count < LINES:
            at, node = count * (0.001 if is_storm else DAYS * 86400 / LINES), f"gpu{pick.randrange(NODES):04}"
            numbers = {"n": pick.randrange(10**8), "m": pick.randrange(1000, 60000), "k": pick.randrange(200)}
            if is_storm:
                text = line(at, xid(13, text=f"Graphics Exception: ESR {numbers['n']:#x}"), node[:4])
            elif pick.random() < 0.001:
                text = "".join(line(at + n / 1e5, xid(13), node) for n in range(7)) + oom(
                    at, "/slurm/uid_7001/job_7", node
                )
            else:
                tag, message = pick.choices(shapes, weights)[0]
                text = line(at, message.format(uptime=at + 1000, **numbers), node, tag.format(**numbers))
            count += text.count("\n")
            file.write(text)


def rate(log, cost):
    return f"{cost}, {LINES / cost.seconds:,.0f} lines and {log.stat().st_size / cost.seconds / 2**20:.0f} MiB a second"


def ingest(work, log):
    (rules := work / "rules").write_text(RULES)
    commands = {
        "a bare pass": lambda: measure(sys.executable, "-m", "benchmarks.bare_log_pass", log, work / "bare.parquet"),
        "lognormalizer": lambda: measure(
            "sh", "-c", 'lognormalizer -r "$0" -e json <"$1" >"$2"', rules, log, work / "json"
        ),
        "ingest": lambda: jobtide("ingest", log, "--lake", tempfile.mkdtemp(dir=work)),
    }
    if not shutil.which("lognormalizer"):
        del commands["lognormalizer"]
    runs = [{name: command() for name, command in commands.items()} for _ in range(3)]
    costs = {name: middle([run[name] for run in runs]) for name in commands}
    for name, cost in costs.items():
        yield f"{name}: {rate(log, cost)}; ingest takes {costs['ingest'].seconds / cost.seconds:.2f} times as long"


def tail(work, log, kafka=""):
    site = Site(work / f"live{len(kafka)}").configure(SOURCE.format(log), kafka)
    cost = jobtide("run", "--until-idle", "--config", site.config)
    [(stored,)] = site.values("SELECT count(*) FROM log_lines")
    yield f"{'through Kafka' if kafka else 'tailed'}: {rate(log, cost)}; {stored:,} stored"


def kafka(work, log):
    broker = JarBroker(work / "broker").start()
    try:
        yield from tail(work, log, kafka_section(broker, "logs"))
    finally:
        broker.stop()


def storm(work, log):
    apart(write_log, log, True)
    yield f"a storm of Xids, by ingest: {rate(log, jobtide('ingest', log, '--lake', work / 'storm'))}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        apart(write_log, log := Path(folder) / "syslog", False)
        for part in (each for each in (ingest, tail, kafka, storm) if each.__name__ in (sys.argv[1:] or each.__name__)):
            print(*part(Path(folder), log), sep="\n", flush=True)
