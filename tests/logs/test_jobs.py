"""Which jobs a fault is tied to, and what follows from that: stories, prices, alerts and privacy."""

import json
import re
import time

import pyarrow.parquet as pq
import pytest

from jobtide.core.privacy import pseudonym
from jobtide.lake import archive
from jobtide.lake.layout import Lake
from tests.support.kit import jobtide
from tests.support.node_logs import ADDRESSES, gpu_list, line, oom, uuid, xid
from tests.support.simulation import T0, Attempt, captured, iso, polls, sacct
from tests.support.tables import table

LINKS = "SELECT job_id, link, is_fatal FROM job_faults ORDER BY ALL"
V2, SLUID = "/system.slice/slurmstepd.scope", "sEKNKTV3WPV500"
JOBS = [
    Attempt(1, T0, T0 + 10, T0 + 108, "FAILED", gpus={"gpu01": [2]}),
    Attempt(2, T0, T0 + 10, T0 + 150, "FAILED", gpus={"gpu01": [0, 1]}, user="bo"),
    Attempt(3, T0, T0 + 10, T0 + 190, gpus={"gpu01": []}, user="cy"),
    Attempt(4, T0, T0 + 10, T0 + 105, "FAILED", gpus={"gpu02": [2]}),
    Attempt(5, T0, T0 + 120, T0 + 130, "FAILED", gpus={"gpu01": [2]}),
    Attempt(6, T0, T0 + 10, T0 + 90, "FAILED", gpus={"gpu01": [3]}),
]
HISTORY = polls(JOBS, 20, 125, 200)
FELL_OFF = line(100, xid(79, text="pid='<unknown>', name=<unknown>, GPU has fallen off the bus."))
SAMPLE = 'DCGM_FI_DEV_GPU_UTIL{{gpu="2",UUID="{uuid}",{more}Hostname="gpu01.example.org"}} 50\n'
QUERY = "".join(f"GPU 0000{each.upper()}.0\n    Minor Number   : {3 - index}\n" for index, each in enumerate(ADDRESSES))
MAPS = {
    "a list": gpu_list(),
    "an exporter's address": captured(T0) + SAMPLE.format(uuid="x", more='pci_bus_id="00000000:9B:00.0",'),
    "an exporter's UUID": captured(T0) + SAMPLE.format(uuid=uuid(2), more=""),
    "nvidia-smi -q": f"==============NVSMI LOG==============\nAttached GPUs   : 4\n{QUERY}",
}
OPTIONS = ("--tz", "UTC", "--node", "gpu01")


def story(site, job_id, *options):
    steps = json.loads(jobtide("job", job_id, "--lake", site.lake, "-o", "json", *options).out)
    return [step["detail"] for step in steps if step["step"] == "fault"]


def alerts(site, *options):
    result = jobtide("alerts", "test", "--lake", site.lake, "-o", "json", *options)
    return [each for each in json.loads(result.out) if each["rule"] not in ("black_hole_node", "out_of_memory")]


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("way", MAPS)
def test_only_the_job_that_held_the_gpu_is_tied_to_its_fault(site, way, step):
    named = line(99, f"NVRM: GPU at PCI:{ADDRESSES[2]}: {uuid(2)}") * (way == "an exporter's UUID")
    for each in (HISTORY, named + FELL_OFF, MAPS[way])[::step]:
        site.ingest(each, options=OPTIONS)
    assert site.values(LINKS) == [("1", "gpu", True)]
    assert story(site, 1) == ["GPU 2 of gpu01 fell off the bus (Xid 79, hardware) 8 s before this job failed"]
    assert story(site, 2) == []


@pytest.mark.parametrize(("order", "holder"), [('"minor"', "2"), ("[2, 3, 0, 1]", "2"), ('"index"', "1")])
def test_the_sites_order_of_gpus_is_followed(site, order, holder):
    site.configure(f'[[gpu_map]]\nnodes = "gpu*"\norder = {order}')
    site.ingest(HISTORY, FELL_OFF, MAPS["nvidia-smi -q"], options=(*OPTIONS, "--config", site.config))
    assert site.values(LINKS) == [(holder, "gpu", True)]


def test_without_a_map_each_job_with_a_gpu_there_is_tied_by_its_node(site):
    site.ingest(HISTORY, FELL_OFF)
    assert site.values(LINKS) == [("1", "node", True), ("2", "node", True)]
    assert story(site, 2)[0].endswith(
        "50 s before this job failed; the log does not show whether that concerns this job"
    )


def test_a_job_whose_gpus_have_no_index_is_tied_by_its_node(site):
    site.ingest(sacct(JOBS), FELL_OFF, gpu_list())
    assert site.values(LINKS) == [("1", "node", True), ("2", "node", True)]


@pytest.mark.parametrize(
    ("cgroup", "links"),
    [
        *((path, [("2", "cgroup", True)]) for path in ("/slurm/uid_7002/job_2", "/slurm_gpu01/uid_7002/job_2")),
        (f"{V2}/job_2", [("2", "cgroup", True)]),
        ("/system.slice/gpu01_slurmstepd.scope/job_3", [("3", "cgroup", False)]),
        *((f"{V2}/job_{number}", []) for number in (4, 22)),  # it ran elsewhere, or is not known
        ("/system.slice/sssd.service", []),
        ("/user.slice/user-7001.slice/user@7001.service/slurmstepd.scope/job_2", []),
        (f"{V2}/{SLUID}", [("1", "node", True), ("2", "node", False), ("3", "node", False)]),
    ],
)
def test_a_cgroup_names_its_job(site, cgroup, links):
    site.ingest(oom(100, cgroup), HISTORY)
    assert site.values(LINKS) == links


def test_a_sluid_names_its_job(site):
    row = {"Submit": iso(T0), "Start": iso(T0), "End": iso(T0 + 120), "NodeList": "gpu01", "State": "OUT_OF_MEMORY"}
    site.ingest(oom(100, f"{V2}/{SLUID}"), table(row | {"SLUID": SLUID}, row | {"JobID": 2, "SLUID": "sEKNKTV3WPV600"}))
    assert site.values(LINKS) == [("1", "cgroup", True)]
    assert story(site, 1) == [
        "a process was killed at its memory limit on gpu01 (user) 20 s before this job failed."
        " Ask for more memory, or use less."
    ]


def test_a_fault_belongs_to_the_attempt_that_ran_then(site):
    again = [
        Attempt(7, T0, T0 + 10, T0 + 101, "REQUEUED"),
        Attempt(7, T0 + 101, T0 + 110, T0 + 900, "FAILED", restarts=1),
    ]
    site.ingest(sacct(again), oom(100, f"{V2}/job_7", "cpu01"), line(200, "nfs: server home not responding", "cpu01"))
    query = "SELECT f.kind, attempt, is_fatal FROM job_faults f JOIN jobs USING (run_key) ORDER BY 2"
    assert site.values(query) == [("oom_kill", 0, True), ("nfs", 1, False)]


def test_a_corrected_error_kills_no_job(site):
    site.ingest(HISTORY, gpu_list(), line(100, xid(63)))
    assert site.values(LINKS) == [("1", "gpu", False)] and not alerts(site)


def test_logs_prints_a_jobs_nodes_while_it_ran(site):
    times = {"early": 9, "first": 10, "last\x1b[2J": 108.9, "late": 109}
    site.ingest(HISTORY, "".join(line(at, text, node) for text, at in times.items() for node in ("gpu01", "gpu02")))

    def messages(*options):
        return [(row["node"], row["message"][:5]) for row in site._rows("logs", *options)]

    assert messages("--job", 1) == [("gpu01", "first"), ("gpu01", "last\x1b")]
    assert messages("--node", "GPU[02-03].example.org", "--grep", "(?i)^LA", "--until", T0 + 109) == [
        ("gpu02", "last\x1b")
    ]
    assert messages("--grep", "'; DROP $since") == []
    assert jobtide("logs", "--job", 1, "--lake", site.lake).out.endswith("gpu01 kernel: last\\x1b[2J\n")
    assert jobtide("logs", "--grep", "(", "--lake", site.lake).status == 2
    assert "no job '99'" in jobtide("logs", "--job", 99, "--lake", site.lake).err


@pytest.mark.parametrize("match", ['fault_cause = "hardware"', 'fault_kind = "x*"', "fault_code = { known = true }"])
def test_a_rate_refunds_the_attempts_that_hardware_ended(site, match):
    site.configure(f"[[rate]]\nmatch = {{ {match} }}\ncpu_hour = 0\n[[rate]]\ncpu_hour = 900")
    site.ingest(HISTORY, FELL_OFF, gpu_list())
    rows = site._rows("report", "charges", "--by", "job", "--config", site.config)
    assert {row["job_id"]: float(row["charge"]) for row in rows} == {
        str(job.job_id): (job.end - job.start) * (job.job_id != 1) for job in JOBS
    }


def test_a_hardware_fault_pages_once_and_a_file_server_once_for_all_its_clients(site):
    switch = line(112, "nvidia-nvswitch1: SXid (PCI:0000:06:00.0): 20034, Fatal, Link 48 LTSSM Fault Up")
    clients = "".join(line(300 + number / 5, "nfs: server home not responding", f"n{number}") for number in range(500))
    site.ingest(gpu_list(), options=("--captured-at", T0))
    site.ingest(HISTORY, FELL_OFF * 50 + clients + oom(100, f"{V2}/job_2") + line(100, xid(13), "gpu02"))
    first, second = alerts(site)
    assert first["summary"].startswith("GPU 2 of gpu01 fell off the bus (Xid 79, hardware); jobs: 1. Drain the node")
    assert (first["severity"], second["rule"], second["count"]) == ("critical", "file_server_fault", 500)
    site.ingest(switch)
    assert len(alerts(site)) == 2


def test_a_live_fault_pages_and_an_old_one_does_not(site, webhook):
    site.write("messages", FELL_OFF.replace("gpu01", "gpu09") + line(time.time() - T0 - 5, xid(48)) * 3)
    site.configure(f'[[source]]\nname = "logs"\ntail = "messages"\n{webhook.route}').run_until_idle()
    site.run_until_idle()
    assert [(body["rule"], body["subject"]) for body in webhook.bodies] == [("hardware_fault", "gpu01")]


PERSONAL = oom(100, "/slurm/uid_7001/job_1", name="zelda_sim") + "".join(
    line(101, text, tag=tag)
    for tag, text in (
        ("slurmd[5]", "Launching batch job 1 for UID 7001"),
        ("slurmstepd[6]", "error: couldn't chdir to `/gpfs/projects/zelda/run': No such file"),
        ("sshd[7]", "Accepted publickey for zelda from 10.0.0.1"),
        ("kernel", "zelda[8]: segfault at 0 ip 5d sp 7f error 6 in zelda[5+1]"),
        ("sshd[9]", "zelda is over quota"),
        ("sshd[9]", "session opened for user yuri by (uid=7009)"),
    )
)
ZELDA = sacct([Attempt(1, T0, T0 + 10, T0 + 108, "FAILED", gpus={"gpu01": [2]}, user="zelda")])


def stored_text(site):
    files = [path for table in ("log_lines", "fault_events", "alert_events") for path in site.lake.glob(f"{table}/*/*")]
    return " ".join(
        str(value)
        for path in files
        for row in pq.read_table(path).to_pylist()
        for name, value in row.items()
        if name in ("message", "text", "summary")
    )


def test_pseudonyms_cover_the_lines(site):
    site.write("key", "secret")
    site.configure('pseudonym_key_file = "key"\nlog_programs = "sshd"')
    for each in (ZELDA, PERSONAL, PERSONAL + line(200, "more")):
        site.ingest(each, options=("--tz", "UTC", "--config", site.config))
    text = stored_text(site)
    assert not [word for word in ("zelda", "yuri", "7001", "7009") if word in text]
    assert f"publickey for {pseudonym('zelda', b'secret')} from" in text
    assert site.values("SELECT count(*) FROM log_lines") == [(12,)] and site.values(LINKS)[0] == ("1", "cgroup", True)
    assert "pseudonyms" in site.ingest(PERSONAL, status=2).err


def test_pseudonyms_cover_the_kernels_and_the_daemons_lines_before_any_job_is_known(site):
    site.write("key", "secret")
    site.configure('pseudonym_key_file = "key"').ingest(PERSONAL, options=("--config", site.config))
    assert "zelda" not in stored_text(site)


def test_forget_covers_the_lines_and_those_that_come_again(site):
    site.configure('log_programs = "sshd"')
    options = ("--tz", "UTC", "--config", site.config)
    site.ingest(ZELDA, PERSONAL, options=options)
    assert jobtide("forget", "zelda", "--yes", "--config", site.config).status == 0
    for _ in range(2):
        text = stored_text(site)
        raw = b" ".join(message.value for message in archive.read_on(archive.files(Lake(site.lake)), print))
        assert not [word for word in ("zelda", "7001") if word in text] and "user yuri by (uid=7009)" in text
        assert b"zelda" not in raw and site.values("SELECT count(*) FROM log_lines") == [(11,)]
        site.ingest(PERSONAL + "\n", options=options)
    assert site.values("SELECT kind FROM faults ORDER BY 1") == [("oom_kill",), ("segfault",)]


UNCORRECTED, CORRECTED = (f"EDAC MC0: 1 {kind} memory read error on DIMM#0" for kind in ("UE", "CE"))


@pytest.mark.parametrize("cut", [0, 1, 20])
@pytest.mark.parametrize(("grave", "lesser"), [(UNCORRECTED, CORRECTED), (xid(94), xid(13))])
def test_lesser_errors_do_not_prolong_a_hardware_fault(site, grave, lesser, cut):
    jobs = [
        Attempt(n, T0, T0 + start, T0 + end, "FAILED", gpus={"gpu01": [2]})
        for n, start, end in ((1, 0, 2000), (2, 2100, 2400))
    ]
    lines = [line(100, grave), *(line(at, lesser) for at in range(200, 2500, 100))]
    for part in filter(None, (sacct(jobs), lines[cut:], lines[:cut])):
        site.ingest("".join(part))
    assert site.values(LINKS) == [("1", "node", False)] and len(site.values("FROM faults")) == 1


@pytest.mark.parametrize(
    ("message", "state", "after", "is_fatal"),
    [
        (UNCORRECTED, "FAILED", 660, False),
        (UNCORRECTED, "NODE_FAIL", 660, True),
        (UNCORRECTED, "OUT_OF_MEMORY", 300, False),
        ("a.out[8]: segfault at 0 ip 55d1 sp 7ffd error 6", "NODE_FAIL", 300, False),
        ("mlx5_core 0000:1a:00.0 ib0: Link down", "FAILED", 300, False),
        ("mlx5_core 0000:1a:00.0 ib0: Link down", "NODE_FAIL", 300, True),
    ],
)
def test_a_fault_is_fatal_only_for_an_ending_that_it_can_explain(site, message, state, after, is_fatal):
    site.ingest(sacct([Attempt(1, T0, T0, T0 + 100 + after, state)]), line(100, message, "cpu01"))
    assert site.values(LINKS) == [("1", "node", is_fatal)] and len(site.values("FROM node_failures")) == 1


def test_a_crash_ends_one_job_and_the_story_agrees(site):
    jobs = [Attempt(1, T0, T0, T0 + 340, "FAILED"), Attempt(2, T0, T0, T0 + 101, "FAILED", user="bo")]
    site.ingest(sacct(jobs), line(100, "a.out[8]: segfault at 0 ip 55d1 sp 7ffd error 6", "cpu01"))
    assert site.values(LINKS) == [("1", "node", False), ("2", "node", True)]
    assert ["before this job failed" in story(site, job)[0] for job in (1, 2)] == [False, True]


def test_another_gpu_pages_again_and_so_does_the_same_one_after_a_boot(site):
    boot = line(900, "Linux version 6.1.0-18-amd64 (builder@host) (gcc-12)")
    log = (
        FELL_OFF
        + line(105, xid(74, gpu=3))
        + line(160, xid(48, gpu=0))
        + line(700, xid(79))
        + boot
        + line(2000, xid(79))
    )
    site.ingest(log)
    pages = [re.findall(r"GPU (\S+) of gpu01", each["summary"]) for each in alerts(site)]
    assert pages == [[ADDRESSES[2], ADDRESSES[3]], [ADDRESSES[0]], [ADDRESSES[2]]]


def test_a_replay_with_a_new_key_hides_the_people_in_the_lines(site):
    texts = ("open /cluster/home/zelda/out", "launch task 7.0 request from 54321.54321@10.0.0.1", "UID:54321 GID:54321")
    site.ingest("".join(line(1, text, tag="slurmd[9]") for text in texts))
    site.write("key", "secret")
    site.configure('pseudonym_key_file = "key"')
    new = site.folder / "new"
    assert jobtide("replay", new, "--rekey", "--config", site.config).status == 0
    printed = jobtide("logs", "--lake", new).out
    assert printed.count("\n") == 3 and not re.search(r"zelda|\b54321", printed)


def test_forget_covers_a_login_that_a_sites_pattern_has_as_its_code(site):
    site.configure("[[fault]]\nkind = 'quota'\npattern = '(?P<code>[a-z]+) is over quota'")
    jobs = sacct([Attempt(1, T0, T0, T0 + 9, user="zelda")])
    site.ingest(jobs, line(5, "zelda is over quota"), options=("--tz", "UTC", "--config", site.config))
    assert jobtide("forget", "zelda", "--yes", "--config", site.config).status == 0
    new = site.folder / "new"
    assert jobtide("replay", new, "--config", site.config).status == 0
    for lake in (site.lake, new):
        printed = jobtide("events", "--type", "fault", "--lake", lake, "-o", "json").out
        assert "quota" in printed and "zelda" not in printed


def test_a_later_and_worse_error_leaves_the_job_that_the_first_has_killed(site):
    site.ingest(HISTORY, gpu_list(), line(100, xid(48)))
    site.ingest(line(220, xid(79)))
    assert ("1", "gpu", True) in site.values(LINKS) and site.values("SELECT code FROM faults") == [("79",)]


def test_a_kill_without_its_cgroups_line_is_not_its_neighbours(site):
    jobs = [Attempt(1, T0, T0, T0 + 900), Attempt(2, T0, T0, T0 + 122, "OUT_OF_MEMORY", user="bo")]
    other = line(120, "Memory cgroup out of memory: Killed process 99 (b) total-vm:100kB, UID:7002", "cpu01")
    own = line(105, "Memory cgroup out of memory: Killed process 98 (a) total-vm:100kB, UID:7001", "cpu01")
    site.ingest(sacct(jobs), oom(100, f"{V2}/job_1", "cpu01") + own + other)
    assert site.values(LINKS) == [("1", "cgroup", False), ("1", "node", False), ("2", "node", True)]


def test_a_replay_from_one_key_to_another_keeps_lines_and_jobs_alike(site):
    texts = {"zelda[3]": "hello", "crontab[4]": "(yuri) LIST (yuri)", "su[5]": "(to yuri) zelda on pts/0"}
    site.write("key", "old")
    site.configure('pseudonym_key_file = "key"\nlog_programs = "*"')
    for each in (ZELDA, "".join(line(20, text, tag=tag) for tag, text in texts.items())):
        site.ingest(each, options=("--tz", "UTC", "--config", site.config))
    site.write("key", "new")
    new = site.folder / "new"
    assert jobtide("replay", new, "--rekey", "--config", site.config).status == 0
    printed = jobtide("logs", "--lake", new).out
    assert printed.count(pseudonym("zelda", b"new")) == 2 and not re.search("zelda|yuri", printed)
