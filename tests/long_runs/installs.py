"""`make installs`: jobtide as others get it, in clean environments outside the checkout. Usage: installs.py PYTHON...

Each of the wheel, the sdist and the last commit is installed with pip, and the wheel also with the oldest
dependencies that it allows.
"""

import re
import subprocess
import sys
import tempfile
import tomllib
import urllib.request
from pathlib import Path

from scripts.kafka import JarBroker, free_port
from tests.support.kit import EXAMPLES, ROOT

VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
ATTEMPTS = sum(bool(re.match(r"[^|.]+\|\d+\|", row)) for row in (EXAMPLES / "slurm" / "sacct.txt").open())


def use(folder, broker):
    program = folder / "bin" / "jobtide"

    def jobtide(*arguments, **env):
        return subprocess.run(
            [program, *arguments], cwd=folder, env=env, text=True, check=True, stdout=subprocess.PIPE
        ).stdout

    assert jobtide("--version") == f"jobtide {VERSION}\n"
    assert jobtide(_JOBTIDE_COMPLETE="complete_bash", COMP_WORDS="jobtide ing", COMP_CWORD="1") == "ingest\n"
    jobtide("ingest", EXAMPLES / "slurm", "--tz", "UTC", "--lake", "saved")
    assert "PSU failure" in jobtide("alerts", "test", "--lake", "saved")
    assert "physics" in jobtide("report", "gpu-hours", "--by", "account", "--lake", "saved")
    source = f'[[source]]\nname = "a"\ntail = "{EXAMPLES}/slurm/sacct.txt"\ntz = "UTC"\n'
    (folder / "jobtide.toml").write_text(
        f'{source}[kafka]\nbootstrap = "{broker.bootstrap}"\nprefix = "{folder.name}"\npartitions = 1'
    )
    jobtide("run", "--until-idle")
    assert jobtide("sql", "SELECT count(*) AS n FROM jobs").split() == ["n", str(ATTEMPTS)]
    assert jobtide("events", "--job", "26", "--output", "jsonl")
    address = f"127.0.0.1:{(port := free_port())}"
    with subprocess.Popen(
        [program, "serve", "--port", str(port)], cwd=folder, stderr=subprocess.PIPE, text=True
    ) as page:
        try:
            query = re.search(r"\?token=\S+", next(line for line in page.stderr if address in line))[0]
            html = urllib.request.urlopen(f"http://{address}/{query}").read().decode()
            files = re.findall(r'(?:src|href)="/?(static/[^"]+)"', html)
            assert files and all(urllib.request.urlopen(f"http://{address}/{file}{query}").read() for file in files)
        finally:
            page.terminate()


def main(pythons):
    uv = [sys.executable, "-m", "uv", "--quiet"]
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        subprocess.run([*uv, "build", "--out-dir", work, ROOT], check=True)
        wheel, sdist = next(work.glob("*.whl")), next(work.glob("*.tar.gz"))
        ways = {"wheel": wheel, "sdist": sdist, "git": f"git+{ROOT.as_uri()}"}
        trials = [(pythons[0], "oldest", wheel), *((python, *way) for python in pythons for way in ways.items())]
        broker = JarBroker(work / "broker").start()
        try:
            for number, (python, way, source) in enumerate(trials):
                folder = work / f"{way}{number}"
                subprocess.run([python, "-m", "venv", folder], check=True)
                oldest = [
                    *uv,
                    "pip",
                    "install",
                    "--python",
                    folder,
                    "--resolution",
                    "lowest-direct",
                    "-r",
                    ROOT / "pyproject.toml",
                ]
                install = oldest if way == "oldest" else [folder / "bin" / "pip", "install", "--quiet", "--no-compile"]
                subprocess.run([*install, source], check=True, cwd=work)
                use(folder, broker)
                print(f"{way} on {subprocess.check_output([python, '-V'], text=True).strip()}: works", flush=True)
        finally:
            broker.stop()


if __name__ == "__main__":
    main(sys.argv[1:] or [sys.executable])
