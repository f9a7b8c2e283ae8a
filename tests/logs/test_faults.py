"""Which lines are faults, and which of them are one incident."""

import json
import random
from collections import Counter
from itertools import pairwise

import pytest

from jobtide.config.settings import Config
from jobtide.ingest import scan
from jobtide.logs import incidents
from tests.support.kit import ROOT
from tests.support.node_logs import FAULTS, journal, line, oom, traditional, xid

AMD, MLX = "amdgpu 0000:c3:00.0: amdgpu: ", "mlx5_core 0000:1a:00.0"
BOOT = "Linux version 6.1.0-18-amd64 (builder@host) (gcc-12 (Debian 12.2.0-14) 12.2.0) #1 SMP"
KINDS = {
    "NVRM: Xid (0000:03:00): 48, Channel 00000001": ("xid", "48", "hardware"),
    "NVRM: Xid (PCI:0000:01:00 GPU-I:05 GPU-CI:00): 94, pid=7, Contained: SM": ("xid", "94", "hardware"),
    xid(31): ("xid", "31", "user"),
    xid(119): ("xid", "119", "system"),
    xid(199): ("xid", "199", "unknown"),
    xid(149, text="NETIR_LINK_EVT Fatal XC0 i0 Link 02"): ("xid", "149", "hardware"),
    f"message repeated 3 times: [ [ 12.500000] {xid(64)}]": ("xid", "64", "hardware"),
    "NVRM: GPU 0000:91:00.0: GPU has fallen off the bus.": ("xid", "79", "hardware"),
    "NVRM: The NVIDIA GPU 0000:b3:00.0#012NVRM: (PCI ID: 10de:26b5) installed in this system has#012NVRM:"
    " fallen off the bus and is not responding to commands.": ("xid", "79", "hardware"),
    "nvidia-nvswitch1: SXid (PCI:0000:06:00.0): 20034, Fatal, Link 48 LTSSM Fault Up": ("sxid", "20034", "hardware"),
    f"{AMD}GPU reset begin!": ("gpu_reset", None, "unknown"),
    f"{AMD}GPU reset(2) failed": ("gpu_reset", "failed", "hardware"),
    f"{AMD}{{7}}socket: 0, die: 1, 2 new uncorrectable hardware errors detected in umc block": (
        *("memory_error", "uncorrectable", "hardware"),
    ),
    "a.out[812]: segfault at 0 ip 000055d1 sp 00007ffd error 6 in a.out[55d1+1000]": ("segfault", None, "user"),
    "traps: a.out[812] general protection fault ip:55d1 sp:7ffd error:0": ("segfault", None, "user"),
    "EDAC MC0: 1 CE memory read error on CPU_SrcID#0_MC#0_Chan#1_DIMM#0": ("memory_error", "CE", "hardware"),
    "EDAC MC1: 1 UE memory read error on CPU_SrcID#0_MC#0_Chan#1_DIMM#0": ("memory_error", "UE", "hardware"),
    "mce: [Hardware Error]: Machine check events logged": ("memory_error", "mce", "hardware"),
    "pcieport 0000:00:03.1: PCIe Bus Error: severity=Uncorrected (Fatal), type=Data": (
        "pcie",
        "uncorrectable",
        "hardware",
    ),
    "nvme nvme4: controller is down; will reset: CSTS=0x3": ("disk", "nvme4", "hardware"),
    "I/O error, dev nvme2n1, sector 2048 op 0x0:(READ)": ("disk", "nvme2n1", "hardware"),
    "EXT4-fs error (device sda1): ext4_find_entry:1455: inode #2": ("filesystem", "sda1", "system"),
    "XFS (dm-2): log I/O error -5": ("filesystem", "dm-2", "system"),
    f"{MLX} ib0: Link down": ("link_down", "ib0", "hardware"),
    "LustreError: 167-0: work-OST0003-osc-ffff: This client was evicted by work-OST0003; in progress": (
        *("lustre_eviction", "work", "system"),
    ),
    "nfs: server home1 not responding, still trying": ("nfs", "home1", "system"),
    "INFO: task kworker/u8:2:77 blocked for more than 120 seconds.": ("hung_task", None, "unknown"),
    "watchdog: BUG: soft lockup - CPU#18 stuck for 27s! [python:9]": ("lockup", "soft", "system"),
    BOOT: ("reboot", None, "unknown"),
}
NOISE = (
    *(xid(45), xid(154), xid(121), "NVRM: GPU Board Serial Number: 1653723052734"),
    *("EDAC MC0: Giving out device to module skx_edac", "ata8: SATA link down (SStatus 4 SControl 300)"),
    *("I/O error, dev loop3, sector 0", "nvme nvme0: Shutdown timeout set to 8 seconds", "nfs: server home1 OK"),
    f"{AMD}socket: 0, die: 1, 0 new uncorrectable hardware errors detected in umc block",
    f"{AMD}socket: 0, die: 1, 4 uncorrectable hardware errors detected in total in umc block",
    "LustreError: 11-0: work-OST0003: operation ost_write failed: rc = -107",
    "NVRM: The NVIDIA GPU 0000:b3:00.0 (PCI ID: 10de:0a20) is not supported",
)


def test_the_catalogue_names_each_fault_and_passes_over_noise(site):
    site.ingest("".join(line(0, text, f"n{number:02}") for number, text in enumerate((*KINDS, *NOISE))))
    assert site.values(FAULTS) == [(f"n{number:02}", *kind, 1) for number, kind in enumerate(KINDS.values())]
    assert not site.values("FROM faults WHERE advice IS NULL OR contains(description, '{')")


def test_daemons_have_faults_too(site):
    log = line(0, "Health check failed:  check_fs_mount:  /work not mounted", tag="nhc[31]")
    log += "2025-03-01_10:00:01.148+0100: [E] This node is being expelled from the cluster.\n"
    log += "[2025-03-01T09:00:02.000] [7.0] error: *** STEP 7.0 STEPD TERMINATED ON gpu01 AT x DUE TO JOB NOT ENDING\n"
    site.ingest(log, options=("--tz", "UTC", "--node", "gpu01"))
    assert [row[1:3] for row in site.values(FAULTS)] == [
        *(("health_check", "check_fs_mount"), ("gpfs_expel", None), ("hung_task", "unkillable"))
    ]


def test_a_healthy_boot_gives_a_reboot_and_nothing_else(site):
    boot = [(0, BOOT), (9, f"{MLX}: firmware version: 28.39.1002"), (70, f"{MLX} ib0: Link down")]
    boot += [(71, f"{MLX}: Port module event: module 0, Cable unplugged"), (7200, f"{MLX} ib0: Link down")]
    site.ingest("".join(line(*each) for each in boot))
    assert site.values("SELECT kind, strftime(began_at, '%H') FROM faults ORDER BY 2") == [
        ("reboot", "09"),
        ("link_down", "11"),
    ]


def test_a_new_boot_id_is_one_reboot(site):
    site.ingest(journal(0, "a", _BOOT_ID="1") + journal(900, BOOT, _BOOT_ID="2") + journal(9000, "b", _BOOT_ID="3"))
    assert site.values("SELECT kind, strftime(began_at, '%H:%M') FROM faults ORDER BY 2") == [
        ("reboot", "09:15"),
        ("reboot", "11:30"),
    ]


@pytest.mark.parametrize(
    "forged",
    [
        line(0, xid(79), tag="ana[77]"),
        line(0, xid(79), tag="kernel[77]"),
        line(0, f"kernel: {xid(79)}", tag="ana"),
        line(0, f"hello#012{line(0, xid(79))}", tag="slurmd[5]"),
        line(0, f"eth0: {xid(79)}"),
        line(0, "wrapped", tag="ana") + f"    {xid(79)}\n{xid(79)}\n",
        f"<13>{traditional(0, xid(79))}",
        f"<13>1 2025-03-01T09:00:00Z gpu01 kernel - - - {xid(79)}\n",
        f"user  :warn  : [Sat Mar  1 09:00:05 2025] {xid(79)}\n",
        journal(0, xid(79), _TRANSPORT="syslog", TRANSPORT="kernel"),
        journal(0, line(0, xid(79)), _TRANSPORT="stdout", SYSLOG_IDENTIFIER=None),
        journal(0, f"first\n{xid(79)}"),
        journal(0, "Health check failed:  x", _TRANSPORT="syslog", SYSLOG_IDENTIFIER="nhc", _UID="7001"),
        journal(
            0, "sched: Allocate JobId=9 NodeList=n1", _TRANSPORT="syslog", SYSLOG_IDENTIFIER="slurmctld", _UID="7001"
        ),
        line(0, "Linux version 6 invoked oom-killer: gfp_mask=0xcc0"),
        line(0, "Out of memory:  invoked oom-killer: gfp_mask=0xcc0"),
    ],
)
def test_a_users_text_does_not_pass_for_the_kernels(site, forged):
    site.configure('log_programs = "*"').ingest(
        forged, options=("--config", site.config, "--node", "gpu01", "--tz", "UTC")
    )
    assert site.types() == [] and site.values("FROM log_lines")


def test_no_name_of_a_process_makes_its_crash_another_fault(site):
    names = {text[:length] for text in KINDS for length in (8, 15)}
    site.ingest("".join(line(0, f"{name}[81]: segfault at 0 ip 5d sp 7f error 6 in {xid(79)}[5+1]") for name in names))
    assert site.values("SELECT DISTINCT kind FROM faults") == [("segfault",)]


def test_a_burst_is_one_incident_named_by_its_worst_line(site):
    log = [(0, xid(13)), (100, xid(94)), (100.1, xid(48)), (100.2, xid(63)), (101, xid(13, gpu=1)), (400, xid(43))]
    site.ingest("".join(line(*each) for each in log))
    query = "SELECT code, pci_address, lines, epoch(struck_at - began_at), epoch(last_at - began_at) FROM faults"
    query += " ORDER BY began_at"
    assert site.values(query) == [
        ("48", "0000:9b:00", 4, 100, 100.2),
        ("13", "0000:3b:00", 1, 0, 0),
        ("43", "0000:9b:00", 1, 0, 0),
    ]


@pytest.mark.parametrize("step", [1, -1])
def test_an_oom_kill_is_one_incident_with_the_daemons_account_of_it(site, step):
    kernel = oom(0, "/slurm/uid_7001/job_7") + oom(0.5, "/slurm/uid_7002/job_8", pid=9, name="task=x,job_7")
    told = "[2025-03-01T11:00:00.000] [{0}.0] error: Detected 1 oom_kill event in StepId={0}.0. Some of the step\n"
    for log in (kernel, told.format(7) + told.format(9))[::step]:
        site.ingest(log, options=("--tz", "UTC", "--node", "gpu01"))
    query = "SELECT named_job, kind, cause, strftime(began_at, '%H') FROM faults ORDER BY 1"
    assert site.values(query) == [
        (job, "oom_kill", "user", hour) for job, hour in (("7", "09"), ("8", "09"), ("9", "11"))
    ]
    assert len(site.types("--type", "fault.detected")) == 3


@pytest.mark.parametrize("cut", range(1, 5))
@pytest.mark.parametrize("names", [("messages.1", "messages", "copy"), ("copy", "messages", "messages.1", "messages")])
def test_an_oom_kill_stays_one_incident_if_its_log_is_rotated_meanwhile(site, cut, names):
    lines = [line(-9, "up"), *oom(0, "/slurm/uid_7001/job_7").splitlines(keepends=True)]
    older, newer = "".join([*lines[: cut + 1], line(1, "my clock is fast", "cpu01")]), "".join(lines[cut + 1 :])
    for name in names:
        site.ingest(site.write(name, older if name == "messages.1" else newer))
        assert len(site.values("FROM faults")) <= 1
    assert site.values("SELECT named_job, kind FROM faults") == [("7", "oom_kill")]


def test_the_rest_of_one_kill_is_not_joined_to_anothers(site):
    first = oom(0, "/slurm/uid_7001/job_7").splitlines(keepends=True)
    newer = site.write("messages", "".join(first[3:]) + oom(0, "/slurm/uid_7001/job_8", pid=6000))
    for path in (newer, site.write("messages.1", "".join([line(-9, "up"), *first[:3]])), newer):
        site.ingest(path)
    assert site.values("SELECT named_job, lines FROM faults ORDER BY 1") == [("7", 1), ("8", 1)]


def test_a_kill_that_the_kernel_names_by_a_sluid_and_the_daemon_by_an_id_is_one_incident(site):
    told = "error: Detected 1 oom_kill event in StepId=7.0. Some of the step tasks have been OOM Killed."
    kernel = oom(0, "/system.slice/slurmstepd.scope/sEKNKTV3WPV500")
    site.ingest(kernel + "".join(line(300, told, node, "slurmstepd[9]") for node in ("gpu01", "gpu02")))
    assert site.values("SELECT node, named_job FROM faults ORDER BY 1") == [("gpu01", "sEKNKTV3WPV500"), ("gpu02", "7")]


@pytest.mark.parametrize("seed", range(3))
def test_incidents_do_not_depend_on_how_a_log_is_cut_or_on_its_order(site, new_site, seed, monkeypatch):
    monkeypatch.setattr(incidents, "EDGE", 5)
    pick, at, lines = random.Random(seed), 0, []
    for _ in range(300):
        at += pick.choice([0.01] * 20 + [1, 1, 100, 170, 500, 200_000])
        lines.append(line(at, xid(pick.choice([13, 13, 43, 48]), gpu=pick.randrange(2))))
    site.ingest("".join(lines))
    cuts = [0, *sorted(pick.sample(range(1, 300), 5)), 300]
    parts, other = [lines[max(start - 9, 0) : end] for start, end in pairwise(cuts)], new_site()
    for part in pick.sample(parts, len(parts)):
        other.ingest("".join(part))
    assert other.sql("FROM faults ORDER BY fault_id") == site.sql("FROM faults ORDER BY fault_id")
    assert site.values("SELECT sum(lines) FROM faults") == [(300,)]


def test_a_storm_is_one_incident_with_an_exact_count_and_few_events(site, monkeypatch):
    monkeypatch.setattr(scan, "MIB", 1 << 16)
    log = "".join(traditional(number // 3000, xid(13)) for number in range(20_000))
    for copy in (log[: len(log) // 2], log):
        site.ingest(copy)
    assert site.values(FAULTS) == [("gpu01", "xid", "13", "user", 20_000)]
    assert Counter(site.types()) == {"fault.detected": 1, "fault.updated": 2}


def test_a_site_adds_its_own_kinds(site):
    site.configure(
        "[[fault]]\nkind = 'scratch_full'\npattern = '(scratch|tmp): (?P<code>\\w+) is [(]?full'\ncause = 'system'"
    )
    log = (
        line(0, "scratch: a is full", tag="watch[3]") + line(1, "b is full", tag="scratch") + line(2, "tmp: a is full")
    )
    site.ingest(log + line(3, "scratch: fine", tag="watch[3]"), options=("--config", site.config))
    assert site.values(FAULTS) == [
        ("gpu01", "scratch_full", code, "system", lines) for code, lines in (("a", 2), ("b", 1))
    ]
    assert site.values("SELECT count(*) FROM log_lines") == [(3,)]


@pytest.mark.parametrize(
    ("pattern", "why"), [(r"(a)\1", "RE2"), ("(?<=a)b", "RE2"), ("a*", "every line"), ("(", "RE2")]
)
def test_a_pattern_that_cannot_be_used_is_refused(site, pattern, why):
    site.configure(f"[[fault]]\nkind = 'x'\npattern = '{pattern}'")
    told = site.ingest(line(0, "a"), options=("--config", site.config), status=2).err
    assert "fault[1].pattern" in told and why in told


def test_a_pattern_that_would_backtrack_for_years_ends(site):
    site.configure("[[fault]]\nkind = 'x'\npattern = '^(a+)+$'")
    site.ingest(line(0, "a" * 5000 + "b") + line(1, "aaa"), options=("--config", site.config))
    assert site.values("SELECT text FROM faults") == [("aaa",)]


def test_the_manual_names_every_kind():
    page = (ROOT / "docs" / "faults.md").read_text()
    assert not {shape.kind for shape in Config().catalogue.shapes if shape.kind and f"`{shape.kind}`" not in page}


def test_real_captures(site, samples):
    """The counts of lines are those that the captures' own description gives."""
    wanted = {
        "xid119-dmesg-T": {("xid", "119"): (1, 5)},
        "xid48-63-94-dmesg-iso": {("xid", "48"): (1, 11)},
        "xid13-storm-dmesg-x-iso": {("xid", "13"): (9, 636)},
        "xid79-sxid-dmesg": {("xid", "79"): (1, 2), ("sxid", "20034"): (1, 8)},
        "hung-task-bare": {("hung_task", None): (1, 1)},
        "lustre-server-lines": {("lustre_eviction", "server"): (1, 3)},
        **{name: {} for name in ("gpu-node-boot-dmesg-x-iso", "journal-short-iso", "dev-kmsg", "rfc3164", "rfc5424")},
    }
    options = ("--tz", "UTC", "--captured-at", "2025-09-01", "--node", "{node}.log")
    site.ingest(*(samples / "node-logs" / f"{name}.log" for name in wanted), options=options)
    site.ingest(*sorted(samples.glob("node-logs/oom-*.log")), options=options)
    found = site.values(
        "SELECT node, kind, code, count(*), sum(lines) FROM faults WHERE kind <> 'oom_kill' GROUP BY ALL"
    )
    assert sorted(found) == sorted(
        (name.lower(), *kind, *counts) for name, own in wanted.items() for kind, counts in own.items()
    )
    assert [cause for (cause,) in site.values("SELECT cause FROM faults WHERE kind = 'oom_kill' ORDER BY node")] == [
        *("user", "user", "system", "system", "system")
    ]


@pytest.mark.parametrize("rest", ["[77] bad frame in rt_sigreturn on x", " (77): drop_caches: 3", "/77 is trying on x"])
def test_a_name_at_the_start_of_any_line_is_no_fault(site, rest):
    record = {"@timestamp": "2025-03-01T09:00:05Z", "message": xid(79), "host": {"hostname": "gpu01"}}
    record["log"] = {"syslog": {"appname": "kernel", "facility": {"code": 1}}}
    site.ingest(line(0, f"EDAC MC0: 1 UE {rest}") + json.dumps(record) + "\n")
    assert not site.values(FAULTS)


def test_a_link_that_goes_down_with_its_node_is_no_fault(site):
    down = line(0, "System is rebooting.", tag="systemd-logind[9]") + line(20, f"{MLX} ib0: Link down")
    site.ingest(down + line(200, BOOT))
    assert [kind for _, kind, *_ in site.values(FAULTS)] == ["reboot"]


def test_a_sites_kind_renames_the_incident_that_it_overrules(site):
    log = line(0, "EDAC MC1: 1 UE memory read error on DIMM#0") + line(
        1, "Memory failure: 0x2f: recovery action: Ignored"
    )
    site.ingest(log)
    site.configure("[[fault]]\nkind = 'injected'\npattern = 'EDAC MC1: |Memory failure: 0x2f'\ncause = 'system'")
    site.ingest(log, options=("--config", site.config))
    assert site.values(FAULTS) == [("gpu01", "injected", None, "system", 2)]


@pytest.mark.parametrize(
    ("played_down", "graver", "code"),
    [(xid(31), xid(79), "79"), ("I/O error, dev sdz, sector 5", "nvme nvme0: controller is down", "nvme0")],
)
def test_a_sites_kind_hides_no_graver_line(site, played_down, graver, code):
    site.configure("[[fault]]\nkind = 'own'\npattern = '\\): 31,|dev sdz'\ncause = 'user'")
    site.ingest(line(0, played_down) + line(10, graver), options=("--config", site.config))
    assert site.values("SELECT code, cause FROM faults") == [(code, "hardware")]


@pytest.mark.parametrize(
    ("text", "is_corrected"), [("pid=1, name=Fatal XC0, RLW Nonfatal XC0 i0", True), ("NETIR Fatal XC0 i0", False)]
)
def test_only_the_driver_calls_a_links_error_fatal(site, text, is_corrected):
    site.ingest(line(0, xid(145, text=text)))
    assert site.values("SELECT is_corrected FROM faults") == [(is_corrected,)]
