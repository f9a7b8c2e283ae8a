"""Asks for the page's screens without a browser."""

import csv
import io
import re
from html import unescape
from urllib.error import HTTPError
from urllib.parse import parse_qsl
from urllib.request import Request, urlopen

from jobtide.config.settings import load_config
from jobtide.lake.layout import Lake
from jobtide.lake.parquet import write_events
from jobtide.web import rendering
from jobtide.web.snapshot import Snapshots
from jobtide.web.viewer import Viewer
from jobtide.web.visit import Visit
from tests.support.browsing import LOGIN
from tests.support.simulation import T0


def get(url, **headers):
    try:
        with urlopen(Request(url, headers=LOGIN | headers)) as reply:
            return reply.status, reply.read().decode()
    except HTTPError as error:
        return error.code, error.read().decode()


def alert(kind, incident, summary, **more):
    event = {"event_id": kind + incident, "type": f"alert.{kind}", "cluster": "lab", "entity": incident, "rule": "test"}
    return event | {"source": "alerts", "occurred_at": T0 * 1000, "summary": summary, "severity": "critical"} | more


def add_events(site, family, events):
    (day := Lake(site.lake).table(family) / "day=2025-03-01").mkdir(parents=True, exist_ok=True)
    write_events(day / "added.parquet", family, events)


class Screens:
    """Renders them in this process, from the lake as it is at each call."""

    def __init__(self, site, user=None, manages=()):
        self._viewer = Viewer(user, sees_all=user is None, accounts=manages)
        self._snapshots = Snapshots(load_config(site.config if site.config.exists() else None, site.lake))

    def visit(self, link):
        path, _, query = link.removeprefix("./").partition("#")[0].partition("?")
        return Visit(self._snapshots.renew(), path, dict(parse_qsl(query)), self._viewer)

    def data(self, link):
        return rendering.gather(self.visit(link))

    def html(self, link, status=200):
        found, html = rendering.render(self.visit(link))
        assert found == status, text_of(html)
        return html

    def text(self, link, status=200):
        return text_of(self.html(link, status))

    def csv(self, link):
        return list(csv.DictReader(io.StringIO(b"".join(rendering.download(self.visit(link))[1]).decode())))


def text_of(html):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", html.partition("<main")[2])).split())


def links(html, attribute=""):
    return [unescape(each) for each in re.findall(rf'<a [^>]*href="(\./[^"]*)"[^>]*{attribute}', html)]
