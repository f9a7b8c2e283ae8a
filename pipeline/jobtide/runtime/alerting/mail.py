"""Mails an alert or a notice to the owner of its jobs, with the story of the first job. It also sends digests."""

import logging
import smtplib
from contextlib import closing, suppress
from email.message import EmailMessage
from email.utils import formatdate, parseaddr
from urllib.parse import unquote, urlsplit
from zoneinfo import ZoneInfo

from jobtide.alerts.message import one_line
from jobtide.config.alerts import Route
from jobtide.config.settings import Config
from jobtide.lake.layout import Lake
from jobtide.model.events import Event
from jobtide.runtime.alerting.channels import TIMEOUT, TRIAL, Channel, Deferred, Refused, tls_context
from jobtide.runtime.alerting.digests import RULE as DIGEST
from jobtide.runtime.alerting.recipients import Recipients
from jobtide.runtime.alerting.stories import stories
from jobtide.schedulers.enricher import keep
from jobtide_connectors.errors import JobtideError

_PORTS = {"smtp": 25, "smtp+starttls": 587, "smtps": 465}
_CLOSING, _FULL = 421, 552  # SMTP's replies
KEPT_STORIES = 5000
log = logging.getLogger("jobtide")


class Mail(Channel):
    batch = 200  # their stories are read together
    is_ordered = False  # nothing is resolved by mail

    def __init__(self, route: Route, config: Config) -> None:
        super().__init__(route)
        self._recipients, self._lake = Recipients(route, config.pseudonym_key), Lake(config.lake)
        try:
            url = urlsplit(route.address())
            is_valid = url.scheme in _PORTS and url.hostname and url.port != 0
        except ValueError:
            is_valid = False
        if not is_valid:
            raise JobtideError("its URL must be smtp://HOST, smtp+starttls://HOST or smtps://HOST, with any port")
        if url.password and url.scheme == "smtp":
            raise JobtideError("a password needs smtp+starttls:// or smtps://")
        self._sender = parseaddr(route.sender or "")[1]
        if "@" not in self._sender or not (route.sender or "").isprintable():
            raise JobtideError("`from` must be a mail address")
        self._zone = ZoneInfo(config.zone_of(route))
        self._tls = tls_context(route)
        self._stories: dict[str, list[str]] = {}  # of the alerts that are not sent yet
        self._server: smtplib.SMTP | None = None
        self._own_name: str | None = None

    def _send(self, alerts: list[Event]) -> int:
        """Sends the first alert. The connection stays open if others follow."""
        try:
            self._send_first(alerts)
        except JobtideError:
            self._hang_up()
            raise
        self._stories.pop(alerts[0]["event_id"], None)
        if len(alerts) == 1:
            self._hang_up()
        return 1

    def _send_first(self, alerts: list[Event]) -> None:
        alert = alerts[0]
        user = alert.get("user_name") or alert.get("owner")
        if address := alert.get("address") or self._recipients.address_of(user):
            self._read_stories(alerts)
            self._submit(self._compose(alert, address), address)
        elif alert["rule"] == TRIAL:
            raise JobtideError(f"{user} has no address" if user else "this route mails users: name one with --user")
        else:
            log.info("route %s has no address for %s: %s", self.route.name, user or "a single user", alert["summary"])

    def _compose(self, alert: Event, address: str) -> EmailMessage:
        """The headers hold no text that a user of the cluster wrote."""
        message, jobs = EmailMessage(), alert.get("display_ids") or []
        number = "".join(each for each in jobs[0] if each in "0123456789_+.[]")[:30] if jobs else ""
        about = f": job {number}{' and more' * (len(jobs) > 1)}" if number else ""
        if alert["rule"] == DIGEST:
            message["Subject"], lines = alert["summary"], [alert["subject"]]
        else:
            message["Subject"] = f"{alert['rule'].replace('_', ' ')}{about} on {one_line(alert['cluster'])}"
            lines = [alert["summary"], *self._stories[alert["event_id"]]]
        message["From"], message["To"], message["Date"] = self.route.sender, address, formatdate()
        # A message that is sent again after a crash has the same id, so that mail systems can drop it.
        message["Message-ID"] = f"<{alert['event_id']}@{self._sender.rpartition('@')[2]}>"
        message["Auto-Submitted"] = "auto-generated"
        message.set_content("\n".join(lines) + "\n")
        return message

    def _read_stories(self, alerts: list[Event]) -> None:
        """Reads ahead for the alerts that are queued behind the first."""
        if alerts[0]["event_id"] in self._stories:
            return
        new = [alert for alert in alerts if alert["event_id"] not in self._stories]
        try:
            found = stories(self._lake, new, self._zone)
        except JobtideError as error:  # the message is worth more than the story
            log.warning("route %s: cannot read the stories of jobs: %s", self.route.name, error)
            found = {}
        for alert in new:
            keep(self._stories, alert["event_id"], found.get(alert["event_id"], []), KEPT_STORIES)

    def _submit(self, message: EmailMessage, address: str) -> None:
        try:
            (self._server or self._connect()).send_message(message, self._sender, [address])
        except smtplib.SMTPRecipientsRefused as error:
            raise _failure(*error.recipients[address], address) from None
        except smtplib.SMTPDataError as error:
            raise _failure(error.smtp_code, error.smtp_error, address) from None
        except smtplib.SMTPResponseException as error:
            raise JobtideError(f"the server answers with {error.smtp_code}") from None
        except OSError as error:
            raise JobtideError(f"cannot reach it: {error.strerror or type(error).__name__}") from None

    def _connect(self) -> smtplib.SMTP:
        url = urlsplit(self.route.address())
        host, port = url.hostname or "", url.port or _PORTS[url.scheme]
        if url.scheme == "smtps":
            self._server = smtplib.SMTP_SSL(host, port, self._own_name, timeout=TIMEOUT, context=self._tls)
        else:
            self._server = smtplib.SMTP(host, port, self._own_name, timeout=TIMEOUT)
        self._own_name = self._server.local_hostname  # looking it up can take seconds
        if url.scheme == "smtp+starttls":
            self._server.starttls(context=self._tls)
        if url.password:
            self._server.login(unquote(url.username or ""), unquote(url.password))
        return self._server

    def _hang_up(self) -> None:
        server, self._server = self._server, None
        if server:
            with closing(server), suppress(OSError):
                server.quit()


def _failure(code: int, reply: bytes | str, address: str) -> JobtideError:
    """Some servers report a full mailbox as a permanent failure, but its owner can empty it."""
    words = f"the server refuses {address} with {code}"
    if code == _CLOSING:
        return JobtideError(words)
    return Deferred(words) if code < 500 or code == _FULL or "5.2.2" in str(reply) else Refused(words)
