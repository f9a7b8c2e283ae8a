"""`jobtide serve` in a process of its own, and a real browser to look at it."""

import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path
from urllib.request import Request, urlopen

from tests.support.kit import PROGRAM, unavailable

TOKEN = "t0ken"
LOGIN = {"Authorization": f"Bearer {TOKEN}"}
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextmanager
def serving(lake, *options, program=PROGRAM, token=TOKEN, env=None):
    """Gives the link that the server prints, and checks that the server stops cleanly."""
    command = [*program, "serve", "--lake", lake, "--port", "0", *options]
    inherited = {name: value for name, value in os.environ.items() if name != "JOBTIDE_TOKEN"}
    inherited |= {"JOBTIDE_TOKEN": token} if token else {}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=inherited | (env or {})) as process:
        try:
            said = ""
            while not (found := re.search(r"http://\S+", said)):
                said += (line := process.stderr.readline())
                assert line, said
            yield found[0]
            process.send_signal(signal.SIGTERM)
            assert process.wait(60) == 0
        finally:
            process.kill()


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        unavailable("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@contextmanager
def firefox():
    """Gives a function that sends a command of WebDriver. Playwright drives only a build of Firefox of its own."""
    if not (driver := shutil.which("geckodriver")):
        unavailable("Firefox and geckodriver are not installed")
    command = [driver, "--port", "0", "--websocket-port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        address = f"http://{process.stdout.readline().split()[-1]}/session"

        def send(path, method="POST", **body):
            content, headers = json.dumps(body).encode(), {"Content-Type": "application/json"}
            with urlopen(Request(address + path, content, headers, method=method), timeout=120) as reply:
                return json.load(reply)["value"]

        try:
            options = {"args": ["-headless"], "prefs": {"network.dns.disabled": True}}
            if (packaged := Path(driver).resolve().with_name("FirefoxApp") / "firefox").exists():  # by conda-forge
                options["binary"] = str(packaged)
            address += "/" + send("", capabilities={"alwaysMatch": {"moz:firefoxOptions": options}})["sessionId"]
            try:
                yield send
            finally:
                send("", "DELETE")
        finally:
            process.terminate()


def visit(page, url):
    """Returns once every chart is drawn."""
    response = page.goto(url)
    page.locator(".chart:not(:has(.main-svg))").first.wait_for(state="detached")
    return response
