"""A made-up MAQAO report."""

from tests.support.kit import ROOT
from tests.support.pbs import T

FIXTURES = ROOT / "tests" / "fixtures"
TEXT = (FIXTURES / "maqao-text" / "pasted.txt").read_text()
PAGE = (FIXTURES / "maqao-html" / "topology.html").read_text()
TABLE = (FIXTURES / "maqao-csv" / "threads.csv").read_text()
VARIABLES = f"metric;value;\nhostnames;g1.example.org;\nuniversal_timestamp;{T + 101};\n"


def report(site, name="maqao_2026", table=TABLE, variables=VARIABLES, page=PAGE):
    files = {
        "RESULTS/app_one_html/topology.html": page,
        "RESULTS/app_one_html/js/tree.js": "let x",
        "shared/lprof_npsu_run_0/lprof_categorization.csv": table,
        "shared/run_0/lprof_categorization.csv": table,
        "shared/run_0/local_vars.csv": variables,
        "logs/log.txt": "done",
    }
    for path, content in files.items():
        site.write(f"reports/{name}/{path}", content)
    return site.folder / "reports"
