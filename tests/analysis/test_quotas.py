"""The scheduler's own limits and fair shares."""

import json

import pytest

from jobtide.core.privacy import pseudonym
from jobtide.lake import archive
from jobtide.lake.layout import Lake
from tests.support import slurm_lab
from tests.support.kit import jobtide, wait_for
from tests.support.quotas import association, listing, qos
from tests.support.simulation import T0, Attempt, polls, sacct

HOUR = 3600


def rows(site, *arguments, columns):
    return [tuple(row[name] for name in columns.split()) for row in site._rows("report", *arguments)]


def limit_step(site, job_id):
    return [step["detail"] for step in site._rows("job", job_id) if step["step"] == "limit"]


def test_limits_over_time_and_a_small_move_is_no_event(site):
    uses = ("1000(500)", "1000(510)", "1000(1000)", "1000(1000)", "1000(200)")
    site.ingest(
        "".join(listing(T0 + n * HOUR, association("bio", cpus=use, jobs="5(0)")) for n, use in enumerate(uses))
    )
    columns = "limit_name allowed used used_share peak_used hours_at_limit"
    assert rows(site, "limits", columns=columns) == [("GrpTRES cpu", 1000, 200, 0.2, 1000, 2)]
    assert rows(site, "limits", "--until", f"@{T0 + 3 * HOUR}", columns="used hours_at_limit") == [(1000, 1)]
    assert site.types().count("quota.limit_sampled") == 3
    site.ingest(listing(T0 + 24 * HOUR, association("bio")))
    assert rows(site, "limits", "--by", "day", columns="day allowed") == [("2025-03-01", 1000), ("2025-03-02", None)]
    assert not rows(site, "limits", "--since", f"@{T0 + 24 * HOUR}", columns="allowed")


def test_shares_over_time(site):
    for day, factor in enumerate((0.9, 0.2, 0.6)):
        own = association("bio", "ana", f"1/0.50/2/{factor:.2f}", "360.00/0.10/0.25")
        site.ingest(listing(T0 + day * 86400, association("bio", shares="30/0.75/40/0.00"), own))
    columns = "user_name shares allotted_share usage_share fair_share lowest_fair_share"
    assert rows(site, "shares", columns=columns) == [(None, 30, 0.75, 0, None, None), ("ana", 1, 0.5, 0.25, 0.6, 0.2)]
    assert rows(site, "shares", "--by", "day", "--user", "ana", columns="fair_share") == [(0.9,), (0.2,), (0.6,)]


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        ("AssocGrpCpuLimit", ["GrpTRES cpu of account physics is 64, and 62 in use"]),
        ("AssocMaxJobsLimit", ["MaxJobs of ana in account physics is 2, and 2 in use"]),
        ("QOSMaxGRESPerUser", ["MaxTRESPU gres/gpu of ana in QOS normal is 4, and 3 in use"]),
        ("QOSMaxWallDurationPerJobLimit", ["MaxWallPJ of QOS normal is 60"]),
        ("Priority", []),
    ],
)
def test_a_waiting_job_is_told_which_limit_blocks_it(site, reason, expected):
    others = (
        association("bio", cpus="8(8)"),
        association("bio", "ana", jobs="1(1)"),
        association("physics", "bo", jobs="1(1)"),
    )
    own = association("physics", cpus="64(62)"), association("physics", "ana", jobs="2(2)")
    site.ingest(listing(T0, *others, *own, qos("ana", "4(3)")), polls([Attempt(7, T0, reason=reason)], 10))
    assert [detail.partition(" since ")[0] for detail in limit_step(site, 7)] == expected


def test_pseudonyms_and_forget_cover_them(site, new_site):
    text, job = (
        listing(T0, association("bio", "zelda", jobs="2(1)"), qos("zelda", "4(3)")),
        Attempt(1, T0, T0, T0 + 9, user="zelda"),
    )
    site.write("key", "secret")
    site.configure('pseudonym_key_file = "key"').ingest(text, options=("--config", site.config))
    assert "zelda" not in json.dumps(site.events()) and pseudonym("zelda", b"secret") in json.dumps(site.events())
    (plain := new_site()).ingest(text, sacct([job]))
    assert jobtide("forget", "zelda", "--yes", "--lake", plain.lake).status == 0
    raw = b"".join(message.value for path in archive.files(Lake(plain.lake)) for message in archive.read(path))
    assert "zelda" not in json.dumps(plain.events()) and b"zelda" not in raw and b"7001" not in raw
    assert len(rows(plain, "limits", columns="user_name")) == 3


@pytest.mark.parametrize("version", [pytest.param("22.05", marks=pytest.mark.long), "24.11"])
def test_a_real_slurm_shows_an_ordinary_user_the_limit_that_holds_a_job_back(version):
    with slurm_lab.running(version, LAB_EXTRA_CONF="AccountingStorageEnforce=limits,qos") as lab:
        lab("sacctmgr", "-i", "modify", "account", "physics", "set", "GrpTRES=cpu=2", "fairshare=3")
        lab("sacctmgr", "-i", "modify", "qos", "normal", "set", "MaxJobsPU=1")
        wait_for(lambda: "cpu=2(" in (shown := lab("scontrol", "show", "assoc_mgr")) and "QOS=normal" in shown)
        jobs = [lab.submit(user, "sleep 280", *more) for user, *more in (("ana", "-c2"), ("cy",), ("bo",), ("bo",))]
        wait_for(
            lambda: (
                lab("squeue", "-ho", "%r", "-t", "PD", "-S", "i").split()
                == ["AssocGrpCpuLimit", "QOSMaxJobsPerUserLimit"]
            )
        )
        site = lab.site.configure('[[source]]\nname = "slurm"\npreset = "slurm"')
        site.run_until_idle(env=lab.env)
        assert limit_step(site, jobs[1])[0].startswith("GrpTRES cpu of account physics is 2, and 2 in use")
        assert limit_step(site, jobs[3])[0].startswith("MaxJobsPU of bo in QOS normal is 1, and 1 in use")
        assert ("physics", None, 3) in rows(site, "shares", columns="account user_name shares")
