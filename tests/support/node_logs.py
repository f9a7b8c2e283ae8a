"""Made-up lines of nodes' logs, in the shapes that kernels and daemons print."""

import json
from datetime import UTC, datetime

from tests.support.simulation import T0

ADDRESSES = ("0000:19:00", "0000:3b:00", "0000:9b:00", "0001:cb:00")  # of a node's GPUs, by index
FAULTS = "SELECT node, kind, code, cause, lines FROM faults ORDER BY began_at, node, kind"


def moment(offset):
    return datetime.fromtimestamp(T0 + offset, UTC)


def line(offset, message, node="gpu01", tag="kernel"):
    """As rsyslog writes it to a file."""
    return f"{moment(offset).isoformat(timespec='microseconds')} {node} {tag}: {message}\n"


def traditional(offset, message, node="gpu01", tag="kernel"):
    return f"{moment(offset):%b} {moment(offset).day:2} {moment(offset):%T} {node} {tag}: {message}\n"


def journal(offset, message, **fields):
    record = {"__REALTIME_TIMESTAMP": str(int((T0 + offset) * 1e6)), "_HOSTNAME": "gpu01", "MESSAGE": message}
    return json.dumps(record | {"_TRANSPORT": "kernel", "SYSLOG_IDENTIFIER": "kernel"} | fields) + "\n"


def xid(code, gpu=2, text="pid=4242, name=python, Ch 00000008"):
    return f"NVRM: Xid (PCI:{ADDRESSES[gpu]}): {code}, {text}"


def oom(offset, cgroup, node="gpu01", pid=4242, name="python", uid=7001, is_global=False):
    constraint, scope = ("NONE", "global_oom") if is_global else ("MEMCG", f"oom_memcg={cgroup}")
    messages = (
        f"{name} invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0, oom_score_adj=0",
        f"[{pid:7}]  {uid}  {pid}  2097152  2000000 16384000        0             0 {name}",
        f"oom-kill:constraint=CONSTRAINT_{constraint},nodemask=(null),cpuset=x,mems_allowed=0,2,{scope},"
        f"task_memcg={cgroup}/step_0/user/task_0,task={name},pid={pid},uid={uid}",
        f"{'Out' if is_global else 'Memory cgroup out'} of memory: Killed process {pid} ({name}) total-vm:8388608kB,"
        f" anon-rss:8000000kB, file-rss:0kB, shmem-rss:0kB, UID:{uid} pgtables:16000kB oom_score_adj:0",
        f"oom_reaper: reaped process {pid} ({name}), now anon-rss:0kB, file-rss:0kB, shmem-rss:0kB",
    )
    return "".join(line(offset + place / 1000, message, node) for place, message in enumerate(messages))


def gpu_list(node="gpu01"):
    """What `nvidia-smi --query-gpu=index,uuid,pci.bus_id --format=csv` prints, with the host added."""
    rows = (f"{node}, {index}, {uuid(index)}, 0000{address.upper()}.0\n" for index, address in enumerate(ADDRESSES))
    return "hostname, index, uuid, pci.bus_id\n" + "".join(rows)


def uuid(index):
    return f"GPU-{index}b6c3b2e-c55b-d076-fa0e-d464e4c7e08b"
