"""A short run of the fault harness. `make chaos` is the long one."""

import pytest

from tests.chaos import years
from tests.chaos.campaign import WITH_A_STOP
from tests.chaos.harness import STEPS, Harness


def test_embedded(tmp_path):
    with Harness(tmp_path, seed=1) as harness:
        for step in STEPS["all"]:
            harness.kill_at("all", step)
        harness.kill("all")
        harness.fill_disk()
        harness.step_clock_back("all")
        different, rows = harness.differences()
    assert rows > 500 and not different


def test_the_faults_that_years_bring(tmp_path):
    with Harness(tmp_path, seed=5) as harness:
        for fault in (
            *[years.rotate] * 6,
            years.stamp_wildly,
            years.jump_clock,
            years.cut_power,
            *WITH_A_STOP,
            years.litter,
        ):
            fault(harness)
        different, rows = harness.differences()
    assert rows > 500 and not different


def test_on_kafka(tmp_path, own_broker):
    broker = own_broker()
    with Harness(tmp_path, 2, f'[kafka]\nbootstrap = "{broker.bootstrap}"\npartitions = 4\n', broker) as harness:
        harness.kill_at("connect", STEPS["connect"][2])
        harness.kill_at("sink", STEPS["sink"][2])
        harness.kill_at("process", STEPS["process"][1])
        harness.restart_broker()
        harness.freeze_worker()
        years.restore_backup(harness)
        different, rows = harness.differences()
    assert rows > 500 and not different


def test_the_harness_notices_files_published_before_the_ledger(tmp_path):
    with Harness(tmp_path, 3, always=[["publish_files_before_the_ledger"]]) as harness:
        for _ in range(3):  # a single kill sometimes leaves nothing to notice
            harness.kill_at("all", ("jobtide.lake.writer:LakeWriter.between", "after"))
        assert harness.differences()[0]


def test_the_harness_notices_files_that_were_not_synced(tmp_path):
    with Harness(tmp_path, 6, always=[["sync_nothing"]]) as harness:
        if not harness.disk.is_own:
            pytest.skip("a power cut needs root and a loop device")
        try:
            years.cut_power(harness)
            different, _ = harness.differences()
        except AssertionError:  # the lake may not even open, and jobtide then says why
            different = harness.said("is damaged")
        assert different, harness.site.log.read_text()


def test_the_harness_notices_state_written_before_events(tmp_path, kafka):
    with Harness(tmp_path, 4, kafka, always=[["write_state_before_events"]]) as harness:
        harness.kill_at("process", STEPS["process"][3])
        assert harness.differences()[0]
