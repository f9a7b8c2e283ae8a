"""`make short-gpu-jobs`: how many GPU jobs of under 30 s get their indices, by default and with the manual's hook.

No index may differ from the one that the job itself was given. Usage: short_gpu_jobs.py [VERSION...]
"""

import random
import re
import sys
import time

from tests.support import slurm_lab
from tests.support.kit import ROOT, Site

JOBS = 25  # on the idle cluster, and again beside long jobs that hold half of the GPUs
INDICES = (
    "SELECT job_id, list_sort(list(node || ':' || gpu_index)) FROM gpu_allocations WHERE gpu_index NOT NULL GROUP BY 1"
)


def install_hook(lab):
    (folder := lab.folder / "gpus").mkdir()
    [line] = re.findall(r"(?m)^\[ -z .*slurm-gpus.*$", (ROOT / "docs/slurm.md").read_text())
    (script := lab.folder / "bin/prolog").write_text(f"#!/bin/sh\n{line.replace('/shared/slurm-gpus', str(folder))}\n")
    script.chmod(0o755)
    with (lab.folder / "etc/slurm.conf").open("a") as conf:
        conf.write(f"Prolog={script}\n")
    lab("scontrol", "reconfigure")
    return f'\n[[source]]\nname = "gpus"\ncluster = "lab"\ntail = "{folder}/*"\n'


def short_jobs(lab, pick):
    ids = []
    for _ in range(JOBS):
        script = f"echo $SLURMD_NODENAME $SLURM_JOB_GPUS; sleep {pick.randint(1, 28)}"
        ids.append(lab.submit("ana", script, "-pgpu", f"--gres=gpu:{pick.choice(['1', '1', 'a100:1', 't4:1'])}"))
        time.sleep(pick.uniform(2, 10))
    return ids


def given_to(lab, job_id):
    node, indices = (lab.folder / f"home/ana/slurm-{job_id}.out").read_text().split()
    return [f"{node}:{index}" for index in indices.split(",")]


def start_sites(lab):
    source = install_hook(lab)
    lab.jobtide("init")
    hooked = Site(lab.folder / "hooked").configure(lab.site.config.read_text() + source)
    return {
        name: (site, site.start(program=lab.program, env=lab.env))
        for name, site in {"by default": lab.site, "with the hook": hooked}.items()
    }


def measure(lab):
    pick, sites = random.Random(1), start_sites(lab)
    phases = {"idle": short_jobs(lab, pick)}
    lab.settle()
    for node, kind in (("gpu01", "a100"), ("gpu01", "t4"), ("gpu02", "a100")):
        lab.submit("bo", "sleep 600", "-t10", "-pgpu", f"-w{node}", f"--gres=gpu:{kind}:1")
    phases["busy"] = short_jobs(lab, pick)
    lab("scancel", "--user=bo")
    lab.settle()
    time.sleep(35)
    wrong = 0
    for name, (site, process) in sites.items():
        site.stop(process)
        found = dict(site.values(INDICES))
        for phase, ids in phases.items():
            known = [job_id for job_id in ids if job_id in found]
            differing = sum(found[job_id] != given_to(lab, job_id) for job_id in known)
            print(f"Slurm {lab.version}, {phase}, {name}: {len(known)} of {JOBS} have indices, {differing} wrong")
            wrong += differing + (JOBS - len(known) if name == "with the hook" else 0)
    return not wrong


def main(*versions):
    results = []
    for version in versions or slurm_lab.VERSIONS:
        with slurm_lab.running(version, LAB_MIN_JOB_AGE="300") as lab:
            results.append(measure(lab))
    return not all(results)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
