"""The audit beside a real Slurm, in a lake with pseudonyms."""

import os
import time

import pytest

from tests.support import slurm_lab
from tests.support.auditing import accounting, audit, found, job
from tests.support.kit import jobtide, wait_for

SHARED = "PartitionName=shared Nodes=cpu01 OverSubscribe=FORCE:2"
ALERTS = "SELECT type, subject FROM alert_events WHERE rule = 'audit_finding'"
pytestmark = pytest.mark.long


@pytest.mark.parametrize("version", slurm_lab.VERSIONS)
def test_the_audit_agrees_with_slurm_until_a_fault_is_planted(version, monkeypatch):
    with slurm_lab.running(version, LAB_EXTRA_CONF=SHARED, LAB_EPILOG_SECS="0", LAB_MIN_JOB_AGE="300") as lab:
        site = lab.site
        lab.jobtide("init")
        site.write("key", "secret")
        site.configure('pseudonym_key_file = "key"\n' + site.config.read_text().replace('"30s"', '"2s"'))
        # The jobs last for seconds, and all clocks are one.
        monkeypatch.setattr("jobtide.billing.audit.auditor.SLACK", 2)
        monkeypatch.setattr("jobtide.runtime.inquiry.SLACK", 2)
        monkeypatch.setenv("PATH", f"{lab.env['PATH']}:{os.environ['PATH']}")
        process = lab.start()
        shared = [lab.submit(user, "sleep 15", "-pshared", "-n8", "--mem=1G") for user in ("ana", "bo")]
        plain = lab.submit("bo", "sleep 8", "-pgpu", "--gres=gpu:t4:2", "-c2")
        paused = lab.submit("ana", "sleep 30", "-wcpu02", "-n4")
        lasting = lab.submit("ana", "sleep 3000", "-pgpu", "--gres=gpu:a100:1", "-t60")
        lab.submit("cy", "sleep 3", "-pgpu", "--array=1-2")
        lab("lab-as", "cy", "sbatch", "-t5", "-pgpu", "-n1", ":", "-pgpu", "-n2", "--wrap", "sleep 4")
        resized = lab.submit("bo", "sleep 30", "-pgpu", "-N2")
        lab.wait(resized, "RUNNING")
        time.sleep(4)
        lab("scontrol", "update", f"JobId={resized}", "NumNodes=1")
        lab.wait(paused, "RUNNING")
        lab("scontrol", "suspend", paused)
        time.sleep(4)
        lab("scontrol", "resume", paused)
        wait_for(lambda: lab("squeue", "-h", "-o", "%i") == lasting, 240)
        wait_for(lambda: lab("sacct", "-aXnP", "-o", "State").count("RUNNING") == 1)
        time.sleep(12)
        site.stop(process)
        lab.jobtide("run", "--until-idle")

        assert not site.values("FROM jobs WHERE user_name IN ('ana', 'bo', 'cy')")
        result = jobtide("audit", "--config", site.config)
        assert result.status == 0 and "compared with the accounting of lab" in result.err, result.out + result.err
        # Only the scheduler knows that the partition shares its CPUs.
        assert [each[:2] for each in found(site, "--offline")] == [("over_capacity", sorted(shared))]

        # A job that Slurm does not know, which the scheduled audit finds too.
        assert not site.values(ALERTS)
        site.ingest(
            accounting(job(900, 0, 1, "cpu01", t0=int(time.time()) - 7200)),
            options=("--config", site.config, "--tz", "UTC"),
        )
        assert found(site) == [("accounting", ["900"], 4, 0)]
        lab.jobtide("run", "--until-idle")
        assert site.values(ALERTS) == [("alert.fired", "accounting")]

        # Accounting is corrected behind the lake's back: the job began 100 s earlier.
        moves = "time_start = time_start - 100, time_submit = time_submit - 100, time_eligible = time_eligible - 100"
        lab.database(f"UPDATE lab_job_table SET {moves} WHERE id_job = {plain}")
        [finding] = [each for each in audit(site) if each["jobs"] != ["900"]]
        assert (finding["check"], finding["jobs"]) == (
            "accounting",
            [plain],
        ) and "fewer hours for account bio" in finding["problem"]
        assert (finding["cpu_hours"], finding["gpu_hours"]) == pytest.approx((200 / 3600, 200 / 3600))

        # A record says that a job has ended, and Slurm still runs it.
        submit, start = lab("sacct", "-XnP", "-j", lasting, "-o", "Submit,Start").split("|")
        ending = f"JobIDRaw|State|Submit|Start|End\n{lasting}|COMPLETED|{submit}|{start}|{int(start) + 5}\n"
        site.ingest(ending, options=("--config", site.config))
        assert ("still_running", [lasting]) in [each[:2] for each in found(site)]

        lab("lab-daemon", "stop", "slurmdbd")
        assert "its hours are not compared with its accounting" in jobtide("audit", "--config", site.config).err
