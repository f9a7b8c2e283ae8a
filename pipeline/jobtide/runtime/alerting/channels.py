"""Sends alerts to each kind of route. A URL may hold a secret, so errors include neither it nor library messages."""

import asyncio
import logging
import os
import re
import ssl
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import aiohttp

from jobtide.config.alerts import Route
from jobtide.model.events import Event
from jobtide.wording import stamp_millis
from jobtide_connectors.errors import JobtideError
from jobtide_connectors.secret import Secret

if TYPE_CHECKING:
    from apprise import Apprise

TIMEOUT = 10  # seconds
OPEN_FOR = 7 * 86400  # seconds that Alertmanager keeps an alert open if jobtide does not resend it
TRIAL = "jobtide_trial"  # the rule name of a test notification, which is never resolved
# Chat services detect mentions, links and markup even in plain text, each in its own way, and Apprise does not escape
# mentions. So special characters are replaced by similar-looking ones that no service interprets.
_LOOK_ALIKES = str.maketrans("<>@[]*`~|\\", "\u2039\u203a\uff20\uff3b\uff3d\u2217\u02cb\u223c\u2223\u29f5")
_WIDENED = re.compile(r"(?<![^\W_])_|_(?![^\W_])|&(?=#?\w+;)|:(?=//|[a-z_+-]+:)|(?<!\S)#|(?<=www)\.", re.IGNORECASE)


class Refused(JobtideError):
    """The receiver is working, but rejects this message."""


class Deferred(JobtideError):
    """The receiver is working, but cannot take this message now."""


class Channel:
    batch = 20  # the most alerts that `send` is given
    is_ordered = True  # a resolution must not overtake its alert

    def __init__(self, route: Route) -> None:
        self.route = route
        self._thread = ThreadPoolExecutor(1)  # a receiver that hangs must not use up the pipeline's threads

    async def send(self, alerts: list[Event]) -> int:
        """Sends one or more alerts from the start of the list, and returns how many. Raises JobtideError if none."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._send, alerts)

    def _send(self, alerts: list[Event]) -> int:
        """A channel whose library blocks defines this in place of `send`."""
        raise NotImplementedError

    async def remind(self, alerts: list[Event]) -> None:
        """Resends the open alerts, if the receiver keeps track of them."""


class Webhook(Channel):
    def __init__(self, route: Route) -> None:
        super().__init__(route)
        self._token = Secret(route.token_file, route.token_env)
        if not re.fullmatch(r"(?i)https?://[^\s/]+\S*", route.address()):
            raise JobtideError("its URL must begin with http:// or https://, and hold no spaces")
        self._headers()
        self._tls = tls_context(route)

    async def send(self, alerts: list[Event]) -> int:
        alert = {name: stamp_millis(value) if name.endswith("_at") else value for name, value in alerts[0].items()}
        await self._post(self.route.address(), alert, {"Idempotency-Key": alert["event_id"]})
        return 1

    def _headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._token.read()}"} if self._token else {}

    async def _post(self, url: str, body: object, headers: dict[str, str]) -> None:
        headers = headers | self._headers()
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(TIMEOUT)) as session,
                session.post(url, json=body, headers=headers, ssl=self._tls, allow_redirects=False) as reply,
            ):
                status = reply.status
        except (aiohttp.ClientError, OSError, ValueError) as error:
            number = None if isinstance(error, ssl.SSLError) else getattr(error, "errno", None)
            why = os.strerror(number) if number and number > 0 else type(error).__name__
            raise JobtideError(f"cannot reach it: {why}") from None
        if status >= 300:
            raise (Refused if status in (400, 413, 422) else JobtideError)(f"it answers with status {status}")


class Alertmanager(Webhook):
    async def send(self, alerts: list[Event]) -> int:
        await self.remind(alerts[:1])
        return 1

    async def remind(self, alerts: list[Event]) -> None:
        """Alertmanager forgets its alerts when it restarts."""
        if alerts:
            url = self.route.address().rstrip("/").removesuffix("/api/v2/alerts") + "/api/v2/alerts"
            await self._post(url, [_for_alertmanager(alert) for alert in alerts], {})


class AppriseService(Channel):
    def __init__(self, route: Route) -> None:
        logging.getLogger("apprise").propagate = False
        logging.getLogger("urllib3").propagate = False
        super().__init__(route)
        self._service()

    def _send(self, alerts: list[Event]) -> int:
        """Sends as many queued alerts as fit in one message, such as those of a whole rack."""
        from apprise import NotifyFormat, NotifyType
        from apprise.plugins.email import NotifyEmail

        service = self._service()
        plain: Callable[[str], str] = str if isinstance(service[0], NotifyEmail) else defused
        room = service[0].body_maxlen // 2  # escaping may double it
        lines = [plain(f"{_heading(alert)}: {alert['summary']}") for alert in alerts]
        while len(lines) > 1 and len("\n".join(lines)) > room:
            lines.pop()
        sent = alerts[: len(lines)]
        fired = [alert["severity"] for alert in sent if alert["type"] != "alert.resolved"]
        kinds = {"critical": NotifyType.FAILURE, "warning": NotifyType.WARNING, "info": NotifyType.INFO}
        kind = next((kind for severity, kind in kinds.items() if severity in fired), NotifyType.SUCCESS)
        title = plain(_heading(sent[0])) + (f" and {len(sent) - 1} more" if sent[1:] else "")
        body = "\n".join(lines) if sent[1:] else plain(sent[0]["summary"])
        if not service.notify(body[: service[0].body_maxlen], title, kind, NotifyFormat.TEXT):
            raise JobtideError(f"Apprise could not deliver to {service[0].service_name}")
        return len(sent)

    def _service(self) -> "Apprise":
        from apprise import Apprise

        service = Apprise()
        if not service.add(self.route.address()) or len(service) != 1:
            raise JobtideError("its URL must be exactly one that Apprise knows, such as mailtos://... or slack://...")
        return service


CHANNELS = {"apprise": AppriseService, "webhook": Webhook, "alertmanager": Alertmanager}


def tls_context(route: Route) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=route.ca_file)
    except OSError as error:
        raise JobtideError(f"cannot load ca_file: {error}") from error


def defused(text: str) -> str:
    return _WIDENED.sub(lambda found: chr(ord(found[0]) + 0xFEE0), text.translate(_LOOK_ALIKES))


def _heading(alert: Event) -> str:
    """The heading contains no text that a cluster user wrote."""
    state = "resolved" if alert["type"] == "alert.resolved" else alert["severity"]
    return f"{state}: {alert['rule']} on {' '.join(alert['cluster'].split())}"


def _for_alertmanager(alert: Event) -> dict[str, Any]:
    """Labels identify the alert, so both its events have the same ones. Alertmanager's templates escape nothing."""
    now = time.time() * 1000
    open_for = 300 if alert["rule"] == TRIAL else OPEN_FOR
    ends_at = now + open_for * 1000 if alert["type"] == "alert.fired" else min(alert["occurred_at"], now)
    labels = {"alertname": alert["rule"], "severity": alert["severity"], "cluster": alert["cluster"]}
    return {
        "labels": labels | {"incident": alert["entity"], "subject": defused(alert["subject"] or "")},
        "annotations": {"summary": defused(alert["summary"])},
        "startsAt": stamp_millis(min(alert["fired_at"], now)),
        "endsAt": stamp_millis(ends_at),
    }
