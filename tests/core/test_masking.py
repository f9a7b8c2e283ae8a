"""Environments, command lines and unrecognised input are stored nowhere, and all else is read as if they were."""

import asyncio
import json

import msgspec
import pytest

from jobtide.core import snapshots
from jobtide.core.masking import mask, without_secrets
from jobtide.ingest import scan
from jobtide.ingest.stored import digest_of
from jobtide.lake import archive
from jobtide.lake.layout import Lake
from jobtide.model.observations import JobListing, Rejected
from jobtide.parsing.framing import Framer
from jobtide.schedulers.registry import FORMATS
from jobtide_connectors import rotation
from jobtide_connectors.capture import Capture
from jobtide_connectors.poller import Poller
from jobtide_connectors.relay import Relay
from jobtide_connectors.simple_polls import CommandPoll
from jobtide_connectors.spool import Spool
from jobtide_connectors.tail import Tail
from jobtide_connectors.wire import unpack
from tests.support import lsf
from tests.support.kit import ROOT, jobtide
from tests.support.simulation import T0, captured

SECRET = b"hunter2"
TEMPLATE = Capture(kind="tick", source="s", tz="UTC", captured_at=T0 + 1000)
TIMES = "2025-03-01T09:00:00|2025-03-01T10:00:00"


def fixture(name, *changes):
    text = (ROOT / "tests" / "fixtures" / name).read_text()
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return text


def scontrol(old, new):
    return fixture("slurm-jobs/25-11.txt", old, new)


def sacct(header, *rows):
    return "".join(f"{line}\n" for line in (header, *rows))


def qstat(attributes):
    usual = "    job_state = Q\n    ctime = Sat Mar  1 09:00:00 2025\n"
    return "".join(f"Job Id: {number}.srv\n{usual}{attributes}    queue = gpu\n\n" for number in (7, 8))


AD = {"ClusterId": 3, "ProcId": 0, "JobStatus": 1, "QDate": T0, "Cmd": "/bin/train"}
AD = {"Args": "-t hunter2", "environment": 'A="hunter2"', **AD, "HoldReason": "cannot run -t hunter2"}
PBS_JOB = {"Variable_List": {"A": "}hunter2"}, "job_state": "Q", "ctime": "Sat Mar  1 09:00:00 2025"}
PBS_REPLY = {"pbs_server": "srv", "Jobs": {"7.srv": PBS_JOB | {"Submit_arguments": "-v A=hunter2"}}}
UNIVA = ":NONE:NONE:0:0:login:/home/cy:qsub -v A=hunter2 a.sh:15.0\n"
GRID_ENGINE = fixture("gridengine-accounting/limit.txt").splitlines()[-1]
INPUTS = {
    "qstat": qstat("    Variable_List = A=1,\n\tB=hunter2,F=() {\n\n    x = 1\n}hunter2\n    submit_args = hunter2\n"),
    "qstat, saved twice": "".join(captured(T0 + at) + qstat("    Variable_List = hunter2\n") for at in (5, 35)),
    "qstat as JSON": json.dumps(PBS_REPLY, indent=4) + "\n",
    "qstat as JSON on one line": json.dumps(PBS_REPLY),
    "qstat as invalid JSON": json.dumps(PBS_REPLY, indent=4).replace("}hunter2", 'a"\n"hunter2') + "\n",
    "PBS accounting": f'03/01/2025 09:00:00;Q;7.srv;Variable_List="A=1 hunter2" queue=gpu ctime={T0}\n',
    "HTCondor history": "".join(f"{name} = {json.dumps(value)}\n" for name, value in AD.items()) + "*** Offset = 0\n",
    "HTCondor JSON": json.dumps([AD], indent=2) + "\n",
    "HTCondor log": "012 (3.0.0) 2025-03-01 09:00:00 Job was held.\n"
    "\tFailed to execute '/bin/train' with arguments -t hunter2: (errno=2)\n\tCode 6 Subcode 2\n...\n",
    "scontrol": scontrol("sbatch a.sh", "sbatch --wrap 'a\nWorkDir=hunter2\nJobId=$hunter2'"),
    "scontrol's command": scontrol("Command=/home/ana/a.sh", "Command=/home/ana/a.sh -t hunter2"),
    "scontrol -o": scontrol("sbatch a.sh", "sbatch hunter2").replace("\n   ", " "),
    "scontrol, with CRLF": scontrol("sbatch a.sh", "sbatch hunter2").replace("\n", "\r\n"),
    "scontrol, from a web page": scontrol("sbatch a.sh", "sbatch hunter2").replace("\n   ", "\n\xa0\xa0\xa0"),
    "Slurm JSON": fixture(
        "slurm-jobs-json/v0-0-42.json",
        '"job_id"',
        r'"command": "a.sh hunter2", "submit_line": "\"hunter2\\", "environment": ["]hunter2"], "job_id"',
    ),
    "jobcomp JSON": fixture("jobcomp-json/kafka.json", '"jobid"', r'"script": "#!/bin/sh\nhunter2", "jobid"'),
    "slurmctld": "[2025-03-01T09:00:00.000] _job_complete: JobId=1 WEXITSTATUS 1\n"
    "[2025-03-01T09:00:01.000] debug3:    environment=A=hunter2\n",
    "sacct, last": sacct(
        "JobID|State|Start|End|SubmitLine", f"1|FAILED|{TIMES}|a | hunter2\nhunter2", f"2|FAILED|{TIMES}|hunter2"
    ),
    "sacct, inside": sacct(
        "JobID|JobName|User|SubmitLine|State|Start|End",
        f"1|a|ana|a | b | c|d | hunter2\nhunter2|FAILED|{TIMES}",
        f"2|b|ana|hunter2|FAILED|{TIMES}",
    ),
    "sacct, beside other text": sacct("JobID|State|WorkDir|SubmitLine|Start|End", f"1|FAILED|/|hunter2|b|{TIMES}"),
    "sacct, ambiguous": sacct(
        "JobID|State|SubmitLine|Account|Comment|Start|End",
        f"1|FAILED|hunter2|hunter2a|hunter2b|d|{TIMES}",
        f"2|FAILED|a|bio|c|{TIMES}",
    ),
    "sacct, quoted": sacct("JobID,SubmitLine,State,User", '1,"a,""hunter2""",FAILED,ana'),
    "Grid Engine accounting": GRID_ENGINE + UNIVA,
    "Grid Engine reporting": f"{T0}:acct:{GRID_ENGINE}{UNIVA}",
    "qacct": fixture("qacct/limit.txt", "\nslots ", "\nsubmit_cmd   qsub -v hunter2\nslots "),
    "lsb.acct": lsf.finish(7, 5, 65).replace('"" "" "" "login"', '"" "" "hunter2" "login"').replace("physics", "a b"),
    "lsb.events": lsf.new(7, "a b") + f'"JOB_MODIFY2" "10.108" {T0} "7" 0 "run hunter2"\n' + lsf.start(7, 5),
    "bjobs": lsf.bjobs(
        90,
        {"JOBID": "7", "STAT": "PEND", "JOB_NAME": "run hunter2", "COMMAND": "run hunter2 more"},
        {"JOBID": "8", "STAT": "PEND", "JOB_NAME": "scan", "COMMAND": "run hunter2"},
    ),
    "MAQAO": "Run Command: a hunter2MPI Command: hunter2Run Directory: /oneview_run_1740819600\n"
    "ID\tObserved Processes\tObserved Threads\tTime(s)\nNode n1\t1\t1\t2.0\n",
}
each_input = pytest.mark.parametrize("data", [text.encode() for text in INPUTS.values()], ids=list(INPUTS))


def framed(data):
    framer, capture = Framer(), TEMPLATE.replace(kind="bytes", data=data)
    return [*framer.feed(capture, FORMATS), *framer.feed(capture.replace(kind="end", data=b""), FORMATS)]


def meaning(captures):
    """Fingerprints and quotations are the only results that may differ."""

    def comparable(found):
        if isinstance(found, JobListing):
            return sorted(found.fingerprints), found.whole
        return (found.reason, found.line) if isinstance(found, Rejected) else found

    return [comparable(found) for capture in captures for found in snapshots.read(capture, {}).observations]


def assert_masked(masked, data):
    assert SECRET in data and b"unter" not in masked
    assert [len(line) for line in masked.split(b"\n")] == [len(line) for line in data.split(b"\n")]
    assert meaning(framed(masked)) == meaning(framed(data))


def spooled(spool):
    return [unpack(message) for _, message in spool.peek()]


def raw(site):
    return [unpack(message) for path in archive.files(Lake(site.lake)) for message in archive.read(path)]


@each_input
def test_a_snapshot_loses_its_secrets_and_nothing_else(data):
    before = framed(data)
    after = [without_secrets(capture) for capture in before]
    assert not all(isinstance(found, tuple) for found in meaning(before))
    assert SECRET in data and not any(SECRET in capture.data for capture in after)
    assert meaning(after) == meaning(before)


@each_input
@pytest.mark.parametrize("size", [3, 61, 10_000])
def test_so_does_a_stream_wherever_it_is_cut(data, size):
    masked, memo = b"", b""
    for end in range(size, len(data) + size, size):
        result = mask(TEMPLATE.replace(kind="bytes", data=data[len(masked) : end]), memo, may_wait=True)
        masked, memo = masked + result.capture.data, result.memo
        assert SECRET not in memo
    assert_masked(masked, data)


@pytest.mark.parametrize("name", ["qstat", "bjobs", "sacct, inside", "HTCondor history"])
def test_so_does_a_topic_with_one_line_in_each_message(tmp_path, name, monkeypatch):
    monkeypatch.setattr("jobtide_connectors.clock.now", lambda: 0)
    spool, data = Spool(tmp_path / "spool", 1 << 30), INPUTS[name].encode()
    relay = Relay(TEMPLATE, spool, None, "topic", mask)
    for line in data.splitlines(keepends=True):
        relay._waiting.append(TEMPLATE.replace(kind="bytes", stream="topic/0/", data=line))
        relay._pass_on(done=False)
    assert_masked(b"".join(capture.data for capture in spooled(spool)), data)
    assert SECRET not in (tmp_path / "spool").read_bytes()


def test_a_poll_is_masked_and_one_that_is_not_recognised_is_only_named(tmp_path):
    replies, spool = [INPUTS["qstat"].encode(), b"job_number: 7\nenv_list: hunter2\n"], Spool(tmp_path / "s", 1 << 30)

    async def run(arguments):
        return replies.pop(0)

    for _ in range(2):
        asyncio.run(Poller(TEMPLATE, spool, CommandPoll(run, ["poll"]), 1, mask).step(last=True))
    *reports, _, (reason, _) = meaning(spooled(spool))
    assert [report.job_id for report in reports] == ["7", "8"] and "qstat -j" in reason
    assert SECRET not in (tmp_path / "s").read_bytes()


@pytest.mark.parametrize("key", ["SubmitLine=a", "Command=a b"])
@pytest.mark.parametrize("separator", ["\n   ", " "])
def test_a_name_or_comment_that_imitates_a_key_hides_nothing(key, separator):
    text = scontrol("JobName=", f"JobName=a MinCPUsNode=1 {key} ") + f"   Comment= {key}\n   TresPerNode=gres/gpu:2\n"
    data = text.replace("\n   ", separator).encode()
    masked = without_secrets(TEMPLATE.replace(kind="snapshot", data=data)).data
    assert masked[masked.index(b"UserId=") :] == data[data.index(b"UserId=") :].replace(b"sbatch a.sh", b"xxxxxx xxxx")


@pytest.mark.parametrize("verified", [0, 1 << 20])
def test_a_tailed_file_is_masked_across_restarts_and_a_rotation(tmp_path, monkeypatch, verified):
    monkeypatch.setattr(rotation, "ALWAYS_VERIFIED", verified)
    data, spool, path = INPUTS["sacct, inside"].encode(), Spool(tmp_path / "spool", 1 << 30), tmp_path / "log"
    for start in range(0, len(data), 25):
        with path.open("ab") as file:
            file.write(data[start : start + 25])
        if start + 25 >= len(data):
            path.rename(tmp_path / "log.1")
        asyncio.run(Tail(TEMPLATE, spool, str(path), 1, mask).step(last=True))
    masked = b""
    for capture in (each for each in spooled(spool) if each.data):
        assert (capture.offset, capture.line) == (len(masked), masked.count(b"\n") + 1)
        masked += capture.data
    assert_masked(masked, data)
    assert SECRET not in (tmp_path / "spool").read_bytes()


def test_a_stream_of_an_earlier_release_is_masked_from_then_on(tmp_path):
    header, *rows = INPUTS["sacct, last"].encode().splitlines(keepends=True)
    spool, path = Spool(tmp_path / "spool", 1 << 30), tmp_path / "log"
    path.write_bytes(header + rows[-1])
    stream = rotation.Stream(str(path))
    stream.advance(header, header)
    spool.put([], "s", {"stream:old": msgspec.msgpack.encode(stream)})
    asyncio.run(Tail(TEMPLATE, spool, str(path), 1, mask).step(last=True))
    assert spooled(spool)[0].data == rows[-1].replace(SECRET, b"x" * len(SECRET))


def test_a_tailed_file_that_is_not_recognised_waits_for_its_format(tmp_path):
    spool, path, row = Spool(tmp_path / "spool", 1 << 30), tmp_path / "log", b"ana,7,FAILED\n"
    path.write_bytes(row)
    asyncio.run(Tail(TEMPLATE, spool, str(path), 1, mask).step(last=True))
    assert [capture.note for capture in spooled(spool) if capture.kind == "rejected"] == [snapshots.UNKNOWN]
    assert row not in (tmp_path / "spool").read_bytes()
    asyncio.run(Tail(TEMPLATE.replace(columns="User,JobID,State"), spool, str(path), 1, mask).step(last=True))
    assert b"".join(capture.data for capture in spooled(spool)) == row


@pytest.mark.parametrize("large", [0, 1 << 20])
def test_ingest_masks_and_knows_a_file_by_what_it_held(site, monkeypatch, large):
    monkeypatch.setattr(scan, "LARGE", large)
    data = INPUTS["qstat"].encode()
    site.ingest(data)
    assert_masked((stored := raw(site)[0]).data, data)
    assert stored.digest == digest_of(stored.replace(data=data)), "as an earlier release knew it"


@pytest.mark.parametrize("options", [(), ("--format", "lsb-acct"), ("--columns", "JobID,User,State")])
def test_a_file_that_is_not_recognised_is_not_quoted(site, options):
    result = site.ingest("\nhunter2,hunter2,hunter2\nhunter2", options=options, status=1)
    assert {event["line"] for event in site.events()} <= {2, 3}
    assert "hunter2" not in result.err + repr(site.sql("FROM source_events")) + repr(raw(site))


@pytest.mark.parametrize(
    ("text", "options", "advice"),
    [
        (f"1|ana|FAILED|{TIMES}|run hunter2\nhunter2\n", (), "--columns"),
        (f"1|ana|FAILED|{TIMES}|run hunter2\nJobID|State\n2|FAILED\n", (), "--columns"),
        ("JobID|User|State|JobName|SubmitLine\n1|FAILED|a|sbatch --t=hunter2 | cat hunter2\n", (), "does not fit"),
        ("JobID|State|Start|End|SubmitLine\n1|FAILED|||a\n7|FAILED|/bin/srun -t hunter2\n", (), "does not fit"),
        ("JobID|State|SubmitLine\r1|FAILED|run hunter2\r", (), "carriage return"),
        (f"1|ana|FAILED|{TIMES}|run hunter2\n", ("--format", "sacct"), "--columns"),
        (f"1|ana|FAILED|{TIMES}|run hunter2\n", ("--columns", "JobID,User,State,Start,End"), "does not fit"),
        (sacct("JobID  State  SubmitLine", "------ ------ ----------", "1      FAILED run hunter2"), (), "with -P"),
        ("JobId=1 JobName=a\n   UserId=a(1)\n   Command=/a -t hunter2\n   SubmitLine=a\nhunter2\n\n", (), "cut short"),
    ],
)
def test_slurm_output_that_cannot_be_read_leaves_no_command_line(site, text, options, advice):
    assert advice in site.ingest(text, options=options, status=1).err
    assert "hunter2" not in repr(site.sql("FROM source_events")) + repr(raw(site))


@pytest.mark.parametrize(
    ("text", "options", "name"),
    [
        ("1|FAILED|fold|sbatch -t hunter2\n", ("--columns", "JobID,State,SubmitLine,JobName"), "sbatch xx xxxxxxx"),
        ("JobID|State|JobName\n1|FAILED|fold|sbatch -t hunter2\n", (), "fold|sbatch xx xxxxxxx"),
        ("JobID|State|JobName\n1|FAILED|srun test\n", (), "srun test"),
    ],
)
def test_a_command_line_that_is_taken_for_a_name_is_masked(site, text, options, name):
    site.ingest(text, options=options)
    assert site.values("SELECT name FROM jobs") == [(name,)] and "hunter2" not in repr(raw(site))


def test_rows_above_the_header_cost_only_themselves(site):
    said = site.ingest("my jobs\n1|FAILED|a\nJobID|State\n2|FAILED\n3|FAILED\n", status=1).err
    assert ":2: the columns of the rows above" in said
    assert site.values("SELECT job_id FROM jobs ORDER BY 1") == [("2",), ("3",)]


def test_a_tailed_row_with_more_cells_than_columns_is_rejected_at_once(site):
    path = site.write("jobs.txt", f"1|FAILED|{TIMES}|run hunter2\n")
    site.configure(f'[[source]]\nname = "s"\ntail = "{path}"\ncolumns = "JobID,State,Start,End"')
    assert "does not fit" in jobtide("run", "--until-idle", "--config", site.config).err
    assert "hunter2" not in repr(raw(site))


def test_a_tailed_last_row_that_is_bad_is_reported_while_it_waits(site):
    path = site.write("jobs.txt", "JobID|State|SubmitLine|ExitCode\n1|FAILED|run|1:0\n2|FAILED|run hunter2\n")
    site.configure(f'[[source]]\nname = "s"\ntail = "{path}"')
    assert "last record cannot be read" in jobtide("run", "--until-idle", "--config", site.config).err
    assert "hunter2" not in repr(raw(site))
    path.write_text(path.read_text() + "--second-line|1:0\n")
    site.run_until_idle()
    assert site.values("SELECT job_id FROM jobs ORDER BY 1") == [("1",), ("2",)]


def test_it_can_be_given_again_with_its_columns(site):
    path = site.write("jobs.csv", "ana,7,FAILED\n")
    site.ingest(path, status=1)
    site.ingest(path, options=("--columns", "User,JobID,State"))
    assert site.values("SELECT job_id, user_name FROM jobs") == [("7", "ana")]
