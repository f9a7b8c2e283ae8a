"""Reports over years: quarters, active users, and the capacity of the time before the nodes were polled."""

import pytest
from pytest import approx
from selectolax.lexbor import LexborHTMLParser

import jobtide as library
from jobtide.analysis.report import HEADLINES, REPORTS
from tests.support.kit import EXAMPLES, Site, jobtide
from tests.support.node_simulation import node_poll
from tests.support.simulation import T0

HEADER = "job_id,user_name,account,partition,state,started_at,ended_at,cpus,gpus\n"
JOBS = HEADER + (
    "1,ana,bio,gpu,COMPLETED,2023-12-31 00:00,2024-01-02 00:00,10,2\n"
    "2,bo,bio,cpu,COMPLETED,2024-03-31 12:00,2024-04-01 12:00,20,0\n"
    "3,bo,bio,cpu,COMPLETED,2024-12-31 00:00,2025-01-01 00:00,30,0\n"
)
WHOLE = '[[capacity]]\ncluster = "default"\ncpus = 100\ngpus = 4\n'


def figures(site, name, *columns, **options):
    result = library.report(name, config=site.config, **options)
    return [tuple(row[column] for column in columns) for row in result.rows]


def test_years_and_quarters_divide_runs_in_the_sites_zone(site):
    site.configure("[[rate]]\ncpu_hour = 1").ingest(JOBS)
    by_year = figures(site, "cpu-hours", "year", "cpu_hours", "active_users", by="year")
    assert by_year == [("2023", 240, 1), ("2024", 1440, 2)]
    by_quarter = figures(site, "charges", "quarter", "charge", by="quarter", tz="Asia/Tokyo")
    assert by_quarter == [("2023-Q4", 150), ("2024-Q1", 390), ("2024-Q2", 420), ("2024-Q4", 450), ("2025-Q1", 270)]


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("years"))
    site.configure('[[rate]]\ncpu_hour = 9\n[[budget]]\naccount = "physics"\namount = 10')
    site.ingest(*(EXAMPLES / name for name in ("slurm", "workqueue", "simulated-gpus", "simulated-logs")))
    return site


@pytest.mark.parametrize("name", REPORTS)
def test_data_of_one_month_gives_the_same_figures_by_year(examples, name):
    months = library.report("cpu-hours", by="month", config=examples.config).rows
    by_month, by_year = (
        library.report(name, by=unit, period=months[0]["month"], config=examples.config).fetchall()
        for unit in ("month", "year")
    )
    expected = [[approx(cell) if isinstance(cell, float) else cell for cell in row[1:]] for row in by_month]
    assert [list(row[1:]) for row in by_year] == expected


def test_a_stated_capacity_gives_utilization_to_backfilled_years(site):
    grown = f"{WHOLE}until = 2024-07-01\n{WHOLE.replace('100', '200')}since = 2024-07-01\n"
    site.configure(grown + '[[capacity]]\ncluster = "default"\npartition = "GPU"\ngpus = 2').ingest(JOBS)
    columns = ("cpu_hours", "allocated_cpu_hours", "gpu_hours", "allocated_gpu_hours")
    assert figures(site, "utilization", *columns, period="2024") == [
        (24 * (182 * 100 + 184 * 200), 1440, 24 * 366 * 4, 48)
    ]
    assert figures(site, "utilization", *columns, period="2024", by="partition") == [(None, None, 24 * 366 * 2, 48)]
    [note] = library.report("utilization", config=site.config, period="2024").notes
    assert "downtime counts as idle" in note


def test_node_polls_take_over_from_it(site):
    site.configure(WHOLE).ingest(JOBS, node_poll({"g1": None}, T0), node_poll({"g1": ("DOWN", "fan")}, T0 + 3600))
    [(polled,)] = site.values("SELECT max(cpus) FROM node_events")
    assert figures(site, "utilization", "cpu_hours", period="2025-03") == [(9 * 100 + polled,)]


def test_sections_that_overlap_are_refused(site):
    site.configure(WHOLE * 2).ingest(JOBS)
    assert "overlap" in jobtide("report", "utilization", "--config", site.config).err


def test_a_period_is_compared_with_the_one_before(site):
    site.configure("[[rate]]\ncpu_hour = 1").ingest(JOBS)
    columns = ("user_name", "charge", "previous_charge", "charge_change_percent")
    found = figures(site, "charges", *columns, by="user", period="2024-Q2", compare=True)
    assert found == [("bo", 240, 240, 0), ("ana", None, 240, None)]
    assert figures(site, "charges", *columns[1:], period="2024", compare=True) == [(1440, 240, 500)]
    for options in ((), ("--period", "2024", "--by", "month")):
        assert jobtide("report", "charges", "--compare", *options, "--config", site.config).status == 2


def test_the_file_has_a_bar_for_each_row_and_text_stays_text(site):
    site.ingest(JOBS.replace("ana", "<b>ana"))
    page = LexborHTMLParser(jobtide("report", "cpu-hours", "-o", "html", "--lake", site.lake).out)
    bars = page.css_first(".chart").css("tr")
    found = [(bar.css_first("th").text(), bar.css_first(".bar").attributes["style"]) for bar in bars]
    assert found == [("bo", "width: 100.0%"), ("<b>ana", "width: 40.0%")] and not page.css("b, script")


@pytest.mark.parametrize("name", REPORTS)
def test_any_report_can_be_written_as_a_file(examples, name):
    result = library.report(name, config=examples.config)
    page = LexborHTMLParser(jobtide("report", name, "-o", "html", "--config", examples.config).out)
    assert len(page.css(".rows tr")) == len(result) + 1 and set(HEADLINES[name]) <= set(result.columns)
