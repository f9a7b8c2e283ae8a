"""The live alert engine behind a real processor, with time as an input."""

import tomllib

from jobtide.alerts.engine import Engine
from jobtide.config.settings import Config
from jobtide.core.processor import Processor
from jobtide.model.order import places_in_order
from jobtide_connectors.capture import Capture
from tests.support.faults import node_listing
from tests.support.simulation import T0


def rules_of(config=""):
    return [rule.compiled() for rule in Config.model_validate(tomllib.loads(config)).rules]


class Live:
    """Times are seconds after T0."""

    def __init__(self, config="", start=0):
        self.processor, self.alerts, self.events = Processor(), [], []
        self.engine = Engine(rules_of(config))
        self.engine.go_live(T0 + start)

    def restart(self, at, config=""):
        self.engine = Engine(rules_of(config), self.engine.save())
        self.engine.go_live(T0 + at)

    def lose_state(self, at, config="", backup=None):
        self.engine = Engine(rules_of(config), backup)
        stopped_at = self.engine.now
        self.engine.go_live(T0 + at)
        self.engine.recall(self.alerts, stopped_at)

    def ingest(self, at, text, **how):
        """As while no pipeline runs."""
        how = {"captured_at": T0 + at, "read_at": T0 + at, "tz": "UTC", "digest": f"{at}", "timed": True} | how
        events = self.processor.handle(Capture(kind="snapshot", source="ingest", data=text.encode(), **how))
        self.events.append((at, events))
        for event in events:
            self.engine.feed(event, old=True)
        return self.wait(at)

    def capture(self, at, text="", source="jobs", kind="snapshot", **how):
        how = {"timed": True, "captured_at": T0 + at, "read_at": T0 + at, "tz": "UTC", "data": text.encode()} | how
        events = self.processor.handle(Capture(kind=kind, source=source, **how))
        self.events.append((at, events))
        for place in places_in_order(events):
            self.engine.feed(events[place])
        return self.wait(at)

    def nodes(self, at, **nodes):
        return self.capture(at, node_listing(**nodes), "nodes")

    def beat(self, at, source="jobs"):
        return self.capture(at, source=source, kind="tick")

    def wait(self, at):
        self.engine.advance(T0 + at)
        self.alerts += self.engine.take_alerts()
        return story(self.alerts)


def story(alerts):
    return [(alert["type"][6:], alert["rule"], alert["occurred_at"] // 1000 - T0) for alert in alerts]
