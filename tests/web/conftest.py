import pytest
from playwright.sync_api import expect

from tests.support.browsing import LOGIN, chromium

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def tab(browser):
    """One for all tests, as the chart library is slow to compile."""
    return browser.new_page()


@pytest.fixture
def page(tab):
    """Fails a test in which a script breaks or is injected, or anything is asked of another host."""
    faults = []
    watchers = {
        "pageerror": lambda error: faults.append(error),
        "dialog": lambda dialog: (faults.append(dialog.message), dialog.dismiss()),
        "console": lambda line: "Content Security Policy" in line.text and faults.append(line.text),
        "request": lambda request: "127.0.0.1:" in request.url[:40] or faults.append(request.url),
    }
    for event, watcher in watchers.items():
        tab.on(event, watcher)
    tab.set_viewport_size({"width": 1280, "height": 900})
    tab.set_extra_http_headers(LOGIN)
    yield tab
    tab.goto("about:blank")
    for event, watcher in watchers.items():
        tab.remove_listener(event, watcher)
    assert not faults
