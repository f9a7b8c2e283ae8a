"""`jobtide serve` in a process of its own, and a real browser to look at it."""

import os
import re
import shutil
import signal
import subprocess
from contextlib import contextmanager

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


def visit(page, url):
    """Returns once every chart is drawn."""
    response = page.goto(url)
    page.locator(".chart:not(:has(.main-svg))").first.wait_for(state="detached")
    return response
