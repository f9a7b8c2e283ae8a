"""Input whose records name their cluster."""

import json

import pytest

from tests.support.tables import TWO_GPUS, notices, table

RUNS = {"east": ("ann", "08:00", "10:00"), "west": ("bob", "09:00", "12:00")}
HOURS = "SELECT cluster, user_name, sum(gpu_hours) FROM gpu_allocations GROUP BY ALL ORDER BY ALL"
EAST, WEST = ("east", "ann", 4), ("west", "bob", 6)


def sacct(*names):
    return table(*({"Cluster": name} | dict(zip(("User", "Start", "End"), RUNS[name], strict=True)) for name in names))


def jobcomp(*names):
    return "".join(
        f"JobId=1 UserId={user}(1) GroupId=a(1) Name=a JobState=COMPLETED Partition=p TimeLimit=UNLIMITED"
        f" StartTime=2025-03-03T{start}:00 EndTime=2025-03-03T{end}:00 NodeList=g1 NodeCnt=1 ProcCnt=4 WorkDir=/"
        f" ReservationName= Tres={TWO_GPUS} Cluster={name} SubmitTime=2025-03-03T08:00:00 ExitCode=0:0 \n"
        for name in names
        for user, start, end in [RUNS[name]]
    )


def documents(*names):
    common = {"jobid": 1, "state": "COMPLETED", "nodes": "g1", "tres_alloc": TWO_GPUS, "@submit": "2025-03-03T08:00:00"}
    own = [
        {"cluster": name, "username": user, "@start": f"2025-03-03T{start}:00", "@end": f"2025-03-03T{end}:00"}
        for name in names
        for user, start, end in [RUNS[name]]
    ]
    return "".join(json.dumps(common | each) + "\n" for each in own)


def accounting_json(*names):
    def at(time):
        return 1740960000 + int(time[:2]) * 3600

    tres = {"allocated": [{"type": "gres", "name": "gpu", "count": 2}]}
    common = {"job_id": 1, "state": {"current": "COMPLETED"}, "nodes": "g1", "tres": tres}
    own = [
        {"cluster": name, "user": user, "time": {"submission": at("08"), "start": at(start), "end": at(end)}}
        for name in names
        for user, start, end in [RUNS[name]]
    ]
    return json.dumps({"jobs": [common | each for each in own]})


each_format = pytest.mark.parametrize("printed", [sacct, jobcomp, documents, accounting_json])


@each_format
def test_a_file_of_two_clusters_is_divided(site, printed):
    site.ingest(printed("east", "west"))
    assert (site.values(HOURS), notices(site)) == ([EAST, WEST], [])
    assert " 0 events" in site.ingest(printed("east", "west")).err


@each_format
def test_one_cluster_can_be_chosen(site, printed):
    result = site.ingest(printed("east", "west"), options=("--tz", "UTC", "--cluster", "west"))
    assert site.values(HOURS) == [WEST]
    assert "left out of west, because the record names the cluster east (1 record: 1)" in result.err


@each_format
def test_a_file_of_one_cluster_takes_the_name_that_it_is_given(site, printed):
    site.ingest(printed("east"), options=("--tz", "UTC", "--cluster", "hpc"))
    assert (site.values(HOURS), notices(site)) == ([("hpc", "ann", 4)], [])


def test_a_cluster_that_the_file_does_not_have_is_refused(site):
    result = site.ingest(sacct("east", "west"), options=("--cluster", "north"), status=2)
    assert "has the clusters east, west, but not north" in result.err


def test_a_second_cluster_is_found_at_the_end_of_a_long_file(site):
    rows = [{"Cluster": "east", "JobID": n, "AllocTRES": "", "Comment": "x" * 2000} for n in range(1, 1200)]
    site.ingest(table(*rows, rows[0] | {"Cluster": "west"}))
    assert site.values("SELECT cluster, count(*) FROM jobs GROUP BY 1 ORDER BY 1") == [("east", 1199), ("west", 1)]


def test_a_job_name_cannot_add_a_cluster(site):
    site.ingest(jobcomp("east").replace("Name=a", "Name=a Cluster=west b"))
    assert site.values(HOURS) == [("default", "ann", 4)]


def test_files_of_different_clusters_under_one_name_give_a_notice(site):
    site.ingest(sacct("east"), sacct("west"))
    assert any("names the clusters east, west, and all are stored as default" in each for each in notices(site))


def tailing(site, *clusters):
    site.write("jobs.log", documents("east", "west"))
    sources = (f'[[source]]\nname = "{name}"\ncluster = "{name}"\ntail = "jobs.log"\n' for name in clusters)
    site.configure("".join(sources)).run_until_idle()


def test_sources_that_share_their_input_each_read_their_own_cluster(site):
    tailing(site, "east", "west")
    assert (site.values(HOURS), notices(site)) == ([EAST, WEST], [])


def test_a_source_says_that_it_leaves_out_another_cluster(site):
    tailing(site, "east")
    assert site.values(HOURS) == [EAST]
    assert notices(site) == ["left out of east, because the record names the cluster west (1 record: 1)"]


def test_a_file_of_one_cluster_joins_that_cluster_where_it_is_kept_apart(new_site):
    together, later, earlier = (new_site() for _ in range(3))
    together.ingest(sacct("east"), sacct("east", "west"))
    later.ingest(sacct("east", "west"))
    later.ingest(sacct("east") + "\n")
    assert together.values(HOURS) == later.values(HOURS) == [EAST, WEST]
    earlier.ingest(sacct("east"))
    assert "in the cluster default, with the same times" in earlier.ingest(sacct("east", "west"), status=2).err
    assert earlier.values(HOURS) == [("default", *EAST[1:])]


def test_a_source_says_that_it_has_stored_another_clusters_records(site):
    tailing(site, "west")
    assert "earlier records that name east were stored as west (1 record: 1)" in notices(site)
