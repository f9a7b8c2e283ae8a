"""`make lemons`: how many planted lemons `report reliability` finds in simulated fleets, and whom it accuses wrongly.

Usage: lemons.py [SEEDS [FACTOR...]]
"""

import sys
import tempfile
from pathlib import Path

from tests.support import fleet
from tests.support.kit import Site


def main(seeds="3", *factors):
    for factor in map(int, factors or (20, 50)):
        for evidence in fleet.EVIDENCE:
            planted = found = accused = 0
            for seed in range(int(seeds)):
                made = fleet.simulate(seed, evidence, factor=factor)
                with tempfile.TemporaryDirectory() as folder:
                    (site := Site(Path(folder))).ingest(*made.inputs)
                    rows = site._rows("report", "reliability", "--by", "node")
                named = {row["node"] for row in rows if row["is_suspect"]}
                planted, found = planted + len(made.lemons), found + len(named & made.lemons)
                accused += len(named - made.lemons)
            print(f"{factor} times the rate, {evidence}: {found} of {planted} found, {accused} accused", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
