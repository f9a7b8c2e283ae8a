"""Subscribe to jobtide's events, on Kafka or from a lake. docs/consumers.md is the manual."""

from jobtide.consumer.events import *  # noqa: F403 - generated, with one class for each family
from jobtide.consumer.subscription import Subscription as Subscription
from jobtide.consumer.subscription import subscribe as subscribe
from jobtide_connectors.errors import JobtideError as JobtideError
