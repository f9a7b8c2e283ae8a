"""The faults that years bring: wild clocks, rotation, power cuts, damaged files, and copies that are put back."""

import json
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from jobtide.lake.layout import Lake
from tests.chaos.feeder import CLUSTERS, ROTATIONS
from tests.support import simulation
from tests.support.kit import PROGRAM, wait_for


def jobtide(harness, *arguments, statuses=(0,)):
    result = subprocess.run([*PROGRAM, *arguments, "--lake", harness.site.lake], capture_output=True, text=True)
    assert result.returncode in statuses, result.stdout + result.stderr
    return result.stdout


def rotate(harness):
    harness.feeder.order(how := harness.random.choice(ROTATIONS), harness.random.choice(CLUSTERS))
    harness.faults[f"a tailed file {how}"] += 1


def stamp_wildly(harness):
    harness.feeder.order("wild", harness.random.choice(CLUSTERS[:3]))
    harness.faults["a poll stamped with a wild time"] += 1


def jump_clock(harness):
    role, before = harness.random.choice(harness.roles), harness.said("the system's clock jumped")
    harness.end(role, signal.SIGTERM)
    harness.start(role, ["jump_clock", harness.random.choice([86400, -86400, 365 * 86400])])
    wait_for(lambda: harness.said("the system's clock jumped") > before)
    harness.wait_for_events()
    harness.faults["clock wild for a second"] += 1


def reload(harness):
    harness.send(harness.running[harness.random.choice(harness.roles)], signal.SIGHUP)
    wait_for(lambda: "running " in harness.site.log.read_text().partition("reloading the config")[2])
    harness.wait_for_events()
    harness.faults["SIGHUP"] += 1


def cut_power(harness):
    if not harness.disk.is_own:
        return
    harness.wait_for_events()
    time.sleep(harness.random.uniform(0, 0.4))
    for role in harness.roles:
        harness.end(role)
    harness.disk.cut_power()
    harness.start_all()
    harness.faults["power cut"] += 1


def put_back_old_state(harness):
    state, old = harness.site.lake / "state", harness.site.folder / "old state"
    with harness.stopped():
        shutil.copytree(state, old)
    with harness.stopped():
        shutil.rmtree(state)
        shutil.move(old, state)
    harness.faults["old state/ put back"] += 1


def restore_backup(harness):
    harness.wait_for_events()
    jobtide(harness, "backup", backup := harness.site.folder / "backup")
    with harness.stopped():
        shutil.rmtree(harness.site.lake)
        shutil.copytree(backup, harness.site.lake)
    shutil.rmtree(backup)
    harness.faults["lake restored from a backup"] += 1


def damage_ledger(harness):
    with harness.stopped(), Lake(harness.site.lake).ledger.open("r+b") as file:
        file.write(bytes(4096)) if harness.random.random() < 0.5 else file.truncate(5000)
    harness.faults["ledger damaged"] += 1


def lose_events(harness):
    """After SIGTERM, as on Kafka the archive may else be a moment behind the events."""
    with harness.stopped():
        harness.site.run_until_idle("--role", "sink") if harness.broker else None
        path = harness.random.choice(Lake(harness.site.lake).files(harness.random.choice(["job", "gres"])))
        path.unlink() if harness.random.random() < 0.5 else path.write_bytes(path.read_bytes()[:-9])
        assert path.name in jobtide(harness, "verify", "-o", "csv", statuses=[1])
        jobtide(harness, "verify", "--repair")
    harness.faults["Parquet file deleted or cut, and repaired"] += 1


def imports(harness):
    return json.loads(jobtide(harness, "imports", "-o", "json"))


def slip(harness):
    """An export of other jobs goes into a live cluster, and is taken back while other commands read the lake."""
    harness.wait_for_events()
    config, cluster = ("--config", harness.site.config), harness.random.choice(CLUSTERS)
    export = harness.site.write("stray.txt", simulation.sacct(simulation.history(harness.random, 30, first=900_000)))
    before = len(imports(harness))
    jobtide(harness, "ingest", export, "--tz", "UTC", "--cluster", cluster, *config)
    wait_for(lambda: len(imports(harness)) > before)
    import_id = imports(harness)[-1]["id"]
    if harness.broker:  # this input never pauses by itself
        harness.end("connect", signal.SIGTERM)
    with ThreadPoolExecutor() as pool:
        commands = [("undo", import_id, "--yes", *config), ("report", "gpu-hours"), ("status", *config)]
        list(pool.map(lambda arguments: jobtide(harness, *arguments), commands))
    if harness.broker:
        harness.start("connect")
    harness.wait_for_events()
    harness.faults["a wrong ingest, undone beside other commands"] += 1


def litter(harness):
    """The last of a run's faults, since nothing can be rebuilt from a raw file that is cut."""
    lake = Lake(harness.site.lake)
    with harness.stopped(signal.SIGTERM):
        raw = min(lake.raw.glob("*/*.zst"), key=lambda path: path.name)
        raw.write_bytes(raw.read_bytes()[:-9])
        lake.files("job")[0].with_name("000000000001-00000000.parquet").touch()
        lake.files("job")[0].with_name(".nfs0001").touch()
    harness.wait_for_events()
    harness.faults["raw file cut, empty Parquet file, stray file of NFS"] += 1
