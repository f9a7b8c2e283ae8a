"""Subscribe to jobtide's events, on Kafka or from a lake. The manual's page on consumers has the whole of it."""

from jobtide.consumer.events import (
    AlertEvent,
    ConfigEvent,
    Event,
    GresEvent,
    JobEvent,
    ManagerEvent,
    NodeEvent,
    ProfileEvent,
    SourceEvent,
    TaskEvent,
    WorkerEvent,
)
from jobtide.consumer.subscription import Subscription, subscribe
from jobtide_connectors.errors import JobtideError

__all__ = [
    "AlertEvent",
    "ConfigEvent",
    "Event",
    "GresEvent",
    "JobEvent",
    "JobtideError",
    "ManagerEvent",
    "NodeEvent",
    "ProfileEvent",
    "SourceEvent",
    "Subscription",
    "TaskEvent",
    "WorkerEvent",
    "subscribe",
]
