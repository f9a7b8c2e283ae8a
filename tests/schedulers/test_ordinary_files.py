"""The ways in which sites ship and archive their data, and the outputs that are only recognised."""

import json
import os

import pytest

from tests.support.kit import ROOT
from tests.support.tables import report, table

APEL = "JobID,JobName,User,Group,Start,End,Elapsed,CPUTimeRAW,Partition,NCPUS,NNodes,NodeList,MaxRSS,MaxVMSize,State"
ROW = "211|fold|ann|bio|2025-03-03T08:00:00|2025-03-03T10:00:00|02:00:00|57600|cpu|8|1|c1|||COMPLETED\n"
RUN = "SELECT job_id, state, started_at, run_seconds FROM jobs"
DOCUMENT = json.loads((ROOT / "tests/fixtures/jobcomp-json/kafka.json").read_text())


@pytest.mark.parametrize(
    ("columns", "text"),
    [
        (APEL, ROW),
        (APEL.lower().replace("partition", " part").replace("jobname", "jobname%30"), ROW),
        (APEL, ROW.replace("\n", "|\n")),
        (APEL, ROW.replace("|", ";")),
        (APEL, f"March's jobs\n\n{ROW}"),
        (APEL, f"{APEL.replace(',', '|')}\n{ROW}"),
        (f"Comment,{APEL}", f"a comment|{ROW}"),
    ],
)
def test_columns_name_a_table_without_a_header(site, columns, text):
    site.ingest(text, options=("--tz", "UTC", "--columns", columns))
    assert site.values(RUN) == [("211", "COMPLETED", "2025-03-03T08:00:00Z", 7200)]


def test_a_table_that_was_refused_can_be_read_with_its_columns(site):
    path = site.write("archive.txt", ROW)
    assert "--columns" in site.ingest(path, status=1).err
    assert "does not fit the 3 columns" in site.ingest(path, options=("--columns", "JobID,User,State"), status=1).err
    assert "must include State" in site.ingest(path, options=("--columns", "JobID,User"), status=2).err
    site.ingest(path, options=("--tz", "UTC", "--columns", APEL))
    assert report(site, "cpu-hours")[0] == 16


@pytest.mark.parametrize("columns", [APEL, APEL.split(",")])
@pytest.mark.parametrize("kind", ['tail = "archive.txt"', 'command = ["cat", "archive.txt"]'])
def test_a_source_can_name_its_columns(site, kind, columns):
    site.write("archive.txt", ROW)
    site.configure(f'[[source]]\nname = "a"\n{kind}\ntz = "UTC"\ncolumns = {json.dumps(columns)}').run_until_idle()
    assert report(site, "cpu-hours")[0] == 16


def controller_log(prefix):
    lines = (
        ("08:00:00", "_slurm_rpc_submit_batch_job: JobId=241 InitPrio=100 usec=300"),
        ("08:00:01", "sched: Allocate JobId=241 NodeList=c1 #CPUs=4 Partition=cpu"),
        ("09:00:01", "_job_complete: JobId=241 WEXITSTATUS 0"),
    )
    return "".join(prefix.format(time=time, epoch=1740960000 + seconds(time)) + f"{text}\n" for time, text in lines)


def seconds(time):
    return sum(int(part) * unit for part, unit in zip(time.split(":"), (3600, 60, 1), strict=True))


@pytest.mark.parametrize(
    "prefix",
    [
        "Mar 03 {time} head slurmctld[911]: ",
        "Mar  3 {time} head slurmctld: ",
        "Mar 03 {time}.123456 head slurmctld[911]: slurmctld: ",
        "<30>Mar  3 {time} head /usr/sbin/slurmctld[911]: ",
        "Mar 04 00:00:00 head slurmctld[911]: [2025-03-03T{time}.123] ",
        "2025-03-03T{time}+0000 head slurmctld[911]: ",
        "<30>1 2025-03-03T{time}.5Z head slurmctld 911 - - ",
        "Mon 2025-03-03 {time} UTC head slurmctld[911]: ",
        "{epoch}.000123 head slurmctld[911]: ",
    ],
)
def test_the_controllers_log_under_a_prefix(site, prefix):
    log = "-- Journal begins at Sat 2025-03-01 --\nMar 03 07:00:00 head sshd[5]: Accepted key\n" + controller_log(
        prefix
    )
    site.ingest(log, options=("--tz", "UTC", "--captured-at", "2025-04-01"))
    assert site.values(RUN) == [("241", "COMPLETED", "2025-03-03T08:00:01Z", 3600)]


def test_a_syslog_is_dated_by_its_file_across_the_new_year(site):
    log = controller_log("Dec 31 {time} head slurmctld[9]: ").replace("Dec 31 09", "Jan  1 09")
    os.utime(path := site.write("messages", log), (1546500000, 1546500000))  # 3 January 2019
    site.ingest(path)
    assert site.values(RUN) == [("241", "COMPLETED", "2018-12-31T08:00:01Z", 25 * 3600)]


def test_another_programs_syslog_line_is_not_read(site):
    site.ingest(
        controller_log("Mar 03 {time} head slurmctld[9]: ").replace("09:00:01 head slurmctld", "09:00:01 head ann")
    )
    assert site.values("SELECT state FROM jobs") == [("RUNNING",)]


@pytest.mark.parametrize(
    "saved",
    [
        json.dumps(DOCUMENT, indent=2),
        json.dumps(DOCUMENT, sort_keys=True),
        json.dumps([DOCUMENT]),
        json.dumps({"_index": "slurm", "_source": DOCUMENT}),
        json.dumps({"took": 1, "hits": {"hits": [{"_source": DOCUMENT}]}}, indent=1),
        json.dumps({name: value for name, value in DOCUMENT.items() if name != "@end"}),
        json.dumps({"jobid": 501, "state": "RUNNING", "@submit": DOCUMENT["@submit"], "@start": DOCUMENT["@start"]})
        + f"\n{json.dumps(DOCUMENT)}",
    ],
)
def test_completion_documents_are_in_utc_however_they_were_saved(site, saved):
    site.ingest(saved, options=("--tz", "Asia/Tokyo"))
    assert (site.values(RUN), report(site)[0]) == ([("501", "COMPLETED", "2025-03-03T08:00:00Z", 7200)], 4)


def test_a_bad_completion_document_costs_only_itself(site):
    array = {"jobid": 503, "array_job_id": 502, "array_task_id": 0, "het_job_id": 0, "time_limit": 600}
    lines = [DOCUMENT | {"state": 5}, DOCUMENT | array | {"state": "PENDING"}]
    site.ingest("".join(json.dumps(each) + "\n" for each in lines), status=1)
    assert site.values("SELECT display_id, state, time_limit_seconds FROM jobs") == [("502_0", "REQUEUED", 600)]


@pytest.mark.parametrize("value", ["007", "1.", "inf", '"a"b"', '"C:\\dir"'])
def test_a_users_variable_does_not_hide_the_queue(site, value):
    site.ingest((ROOT / "tests/fixtures/qstat-json/invalid-number.json").read_text().replace("007", value))
    assert site.values("SELECT job_id FROM jobs ORDER BY 1") == [("391",), ("392",)]


@pytest.mark.parametrize("time", ["Ystday 09:00", "09:00:00", "3 Mar 09:00", "Mon 09:00"])
def test_relative_times_are_refused_by_name(site, time):
    assert "SLURM_TIME_FORMAT" in site.ingest(table({"Start": time, "End": "11:00"}), status=1).err
    assert site.sql("FROM jobs") == []


@pytest.mark.parametrize(
    ("text", "name", "instead"),
    [
        ("   JOBID PARTITION  NAME  USER ST  TIME  NODES NODELIST(REASON)\n", "squeue", "scontrol -d show job"),
        ("  223  cpu  align  bob PD  0:00  2 (Priority)\n", "squeue", "squeue --json"),
        ("Mon Mar  3 08:00:00 2025\n JOBID PARTITION NAME USER STATE TIME TIME_LIMI\n", "squeue", "squeue --json"),
        ("PARTITION AVAIL  TIMELIMIT  NODES  STATE NODELIST\ncpu* up infinite 2 down* c[1-2]\n", "sinfo", "show node"),
        ("NODELIST   NODES PARTITION STATE\nc1 1 cpu* idle\n", "sinfo", "show node"),
        ("REASON  USER  TIMESTAMP  NODELIST\nECC error root 2025-03-03T08:00:00 c1\n", "sinfo -R", "show node"),
        ("AVAIL|ACTIVE_FEATURES|CPUS|STATE\nup|(null)|8|idle\n", "sinfo", "show node"),
        ("%YAML 1.1\n--- !!map\n!!str jobs: !!seq\n- !!map\n", "YAML", "--json"),
        ("1        wrap    gpu    physics      1    RUNNING      0:0 \n", "sacct", "-P"),
        ("Job ID: 12\nCluster: east\nUser/Group: ann/bio\n", "seff", "sacct"),
        (f"{'-' * 80}\nCluster Utilization\nUsage reported in CPU Minutes\n{'-' * 80}\n", "sreport", "sacct"),
        ("Job id     Name    User    Time Use S Queue\n---- ---\n1.srv a ann 0 Q q\n", "qstat", "qstat -f -t"),
        ("srv:\n\nJob ID   Username Queue    Jobname  SessID NDS\n", "qstat", "qstat -f -t"),
        ("<Data><Job><Job_Id>1.srv</Job_Id></Job></Data>", "qstat -x", "qstat -f -t"),
        ("n1                   down,offline\n", "pbsnodes -l", "pbsnodes -a"),
        ("\nchecking job 12\n\nState: Idle\n", "checkjob", "showq"),
        ("PROJECT   HOST   PORT WAITING RUNNING COMPLETE WORKERS\n", "work_queue_status", "-l"),
    ],
)
def test_an_output_that_is_not_read_is_named_with_what_to_use_instead(site, text, name, instead):
    site.ingest(text, status=1)
    [event] = site.events()
    what, _, advice = event["reason"].partition(", which jobtide does not read: ")
    assert name in what and instead in advice


def test_other_text_is_in_no_format(site):
    assert "not in any format" in site.ingest("Dear all,\nthe job queue is long today.\n", status=1).err


def test_squeues_delimited_table_is_not_taken_for_accounting(site):
    assert "this is squeue's table" in site.ingest("JOBID|USER|STATE|START_TIME\n1|ann|RUNNING|N/A\n", status=1).err
    assert site.sql("FROM jobs") == []


def test_a_delimiter_in_the_first_rows_last_column_does_not_add_a_column(site):
    site.ingest("1|PENDING|a|b\n2|PENDING|c\n", options=("--columns", "JobID,State,JobName"))
    assert site.values("SELECT name FROM jobs ORDER BY 1") == [("a|b",), ("c",)]


def test_a_search_that_found_more_than_it_returned_gives_a_notice(site):
    reply = {"hits": {"total": {"value": 5000, "relation": "eq"}, "hits": [{"_source": DOCUMENT}]}}
    assert "1 of 5000" in site.ingest(json.dumps(reply)).err


def test_text_in_the_last_column_ends_with_its_row(site):
    rows = (
        f"{job}|COMPLETED|{'2025-03-01T10:00:00|' * 3}{name}\n" for job, name in enumerate(("a\n", "b\n\nc", "d"), 1)
    )
    site.ingest("JobID|State|Submit|Start|End|JobName\n" + "".join(rows))
    assert site.values("SELECT name FROM jobs ORDER BY job_id") == [("a",), ("b\n\nc",), ("d",)]
