"""Stands in for Slurm's commands, with the jobs that `large_site.py` has written. Usage: stand_in.py FOLDER COMMAND...

The JSON and the node records are a real Slurm 24.11's, on a node of 128 cores, with other values put in.
"""

import gzip
import json
import os
import pickle
import re
import sys
from datetime import datetime
from pathlib import Path

NODES = 2000
NODE = """NodeName=gpu{:04} Arch=x86_64 CoresPerSocket=64
   CPUAlloc=100 CPUEfctv=128 CPUTot=128 CPULoad=99.12
   AvailableFeatures=(null)
   ActiveFeatures=(null)
   Gres=gpu:a100:8
   NodeAddr=127.0.0.1 NodeHostName=head Port=26822 Version=24.11.5
   OS=Linux 6.1.0 #1 SMP PREEMPT_DYNAMIC
   RealMemory=512000 AllocMem=400000 FreeMem=17000 Sockets=2 Boards=1
   State=MIXED ThreadsPerCore=1 TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A
   Partitions=gpu
   BootTime=1740819600 SlurmdStartTime=1740819600
   LastBusyTime=1740819600 ResumeAfterTime=None
   CfgTRES=cpu=128,mem=500G,billing=128,gres/gpu=8,gres/gpu:a100=8
   AllocTRES=cpu=100,mem=400000M,gres/gpu=4,gres/gpu:a100=4
   CurrentWatts=0 AveWatts=0

"""


def squeue(folder, options):
    polled = folder / "polled"
    if "--version" in options:
        print("slurm 24.11.5")
    elif "--json" in options:
        document = json.loads(gzip.decompress(Path(__file__).with_name("squeue-24.11-128-cores.json.gz").read_bytes()))
        document["jobs"][0] |= dict.fromkeys(("job_id", "nodes", "gres_detail", "submit_time", "start_time"), "@")
        record = json.dumps(document["jobs"][0], indent=2).replace("\n", "\n    ").replace("%", "%%")
        record = re.sub(r'"(\w+)": "@"', r'"\1": %(\1)s', record)
        jobs = pickle.loads((folder / "gpu_jobs").read_bytes())
        chosen = (record % jobs[job_id] for job_id in options["--jobs"].split(","))
        print(json.dumps(document | {"jobs": ["@"]}, indent=2).replace('"@"', ",\n    ".join(chosen)))
    else:
        polled.write_text(polled.read_text() + ".")
        secret = os.environ["SQUEUE_FORMAT2"].rpartition(":0")[2].encode()
        with (folder / f"table{len(polled.read_text())}").open("rb") as table:
            while block := table.read(1 << 20):
                sys.stdout.buffer.write(block.replace(b"\x1e", secret))


def sacct(folder, options):
    if "--helpformat" in options:
        return
    since, until = (datetime.fromisoformat(f"{options[name]}Z").timestamp() for name in ("--starttime", "--endtime"))
    ids, columns = set(options.get("--jobs", "").split(",")), re.findall(r"[A-Z]\w+", options["--format"])
    rows = [] if "--noheader" in options else [dict(zip(columns, columns, strict=True))]
    for job in pickle.loads((folder / "endings").read_bytes()):
        if since <= job["End"] <= until and ("--jobs" not in options or job["JobID"] in ids):
            mark = os.environ["SLURM_TIME_FORMAT"].removesuffix("%s")
            rows.append(job := job | {name: f"{mark}{job[name]}" for name in ("Submit", "Eligible", "Start", "End")})
            for step in () if "--allocations" in options else ("batch", "extern"):
                rows.append(
                    job | dict.fromkeys(("JobID", "JobIDRaw"), f"{job['JobID']}.{step}") | {"MaxRSS": "8421376"}
                )
    print(
        "".join(
            options.get("--delimiter", "|").join(str(row.get(name, "")) for name in columns) + "\n" for row in rows
        ),
        end="",
    )


def scontrol(_, options):
    settings = "ClusterName = large\nMinJobAge = 300 sec\nAccountingStorageType = accounting_storage/slurmdbd"
    print(settings if "config" in options else "".join(map(NODE.format, range(NODES))))


def sdiag(*_):
    print("DBD Agent queue size: 0")


if __name__ == "__main__":
    globals()[sys.argv[2]](Path(sys.argv[1]), dict(each.partition("=")[::2] for each in sys.argv[3:]))
