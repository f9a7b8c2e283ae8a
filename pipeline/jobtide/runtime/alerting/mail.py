"""Mails an alert or a notice to the owner of its jobs, with the story of the first job."""

import logging
import smtplib
from email.message import EmailMessage
from email.utils import formatdate, parseaddr
from urllib.parse import unquote, urlsplit

from jobtide.alerts.message import one_line
from jobtide.analysis.story import find_attempts, gather
from jobtide.analysis.timeline import timeline
from jobtide.config.alerts import Route
from jobtide.config.settings import Config
from jobtide.lake.layout import Lake
from jobtide.lake.reader import Reader
from jobtide.model.events import Event
from jobtide.queries.scope import Row
from jobtide.runtime.alerting.channels import TIMEOUT, TRIAL, Channel, Refused, tls_context
from jobtide.runtime.alerting.recipients import Recipients
from jobtide.wording import stamp
from jobtide_connectors.errors import JobtideError

_PORTS = {"smtp": 25, "smtp+starttls": 587, "smtps": 465}
STEPS = 40  # the most steps of a story that a message has
log = logging.getLogger("jobtide")


class Mail(Channel):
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
        self._tls = tls_context(route)

    def _send(self, alerts: list[Event]) -> int:
        alert = alerts[0]
        user = alert.get("user_name")
        if address := self._recipients.address_of(user):
            self._submit(self._compose(alert, address), address)
        elif alert["rule"] == TRIAL:
            raise JobtideError(f"{user} has no address" if user else "this route mails users: name one with --user")
        else:
            log.info("route %s has no address for %s: %s", self.route.name, user or "a single user", alert["summary"])
        return 1

    def _compose(self, alert: Event, address: str) -> EmailMessage:
        """The headers hold no text that a user of the cluster wrote."""
        message, jobs = EmailMessage(), alert.get("display_ids") or []
        number = "".join(each for each in jobs[0] if each in "0123456789_+.[]")[:30] if jobs else ""
        about = f": job {number}{' and more' * (len(jobs) > 1)}" if number else ""
        message["Subject"] = f"{alert['rule'].replace('_', ' ')}{about} on {one_line(alert['cluster'])}"
        message["From"], message["To"], message["Date"] = self.route.sender, address, formatdate()
        # A message that is sent again after a crash has the same id, so that mail systems can drop it.
        message["Message-ID"] = f"<{alert['event_id']}@{self._sender.rpartition('@')[2]}>"
        message["Auto-Submitted"] = "auto-generated"
        message.set_content("\n".join([alert["summary"], *self._story(alert)]) + "\n")
        return message

    def _story(self, alert: Event) -> list[str]:
        """Only the recipient's own attempts are shown, because the id may have belonged to someone else before."""
        if not (alert.get("display_ids") and alert.get("user_name")):
            return []
        name = alert["display_ids"][0]
        try:
            fetch = Reader(self._lake).fetch
            attempts = find_attempts(fetch, name, alert["cluster"])
            own = [job for job in attempts if job["user_name"] == alert["user_name"]]
            first = max((place for place, job in enumerate(own) if job["attempt"] == 0), default=0)
            steps = timeline(gather(fetch, own[first:])) if own else []
        except JobtideError as error:  # the message is worth more than the story
            log.warning("route %s: cannot read the story of job %s: %s", self.route.name, name, error)
            return []
        lines = [one_line(f"{stamp(step['occurred_at'])}  {_words(step)}", 500) for step in steps]
        return ["", f"The story of job {one_line(name)}:", *lines[-STEPS:]] if lines else []

    def _submit(self, message: EmailMessage, address: str) -> None:
        url = urlsplit(self.route.address())
        host, port = url.hostname or "", url.port or _PORTS[url.scheme]
        try:
            with (
                smtplib.SMTP_SSL(host, port, timeout=TIMEOUT, context=self._tls)
                if url.scheme == "smtps"
                else smtplib.SMTP(host, port, timeout=TIMEOUT)
            ) as server:
                if url.scheme == "smtp+starttls":
                    server.starttls(context=self._tls)
                if url.password:
                    server.login(unquote(url.username or ""), unquote(url.password))
                server.send_message(message, self._sender, [address])
        except smtplib.SMTPRecipientsRefused as error:
            code = error.recipients[address][0]
            raise (Refused if code >= 500 else JobtideError)(f"the server refuses {address} with {code}") from None
        except smtplib.SMTPResponseException as error:
            is_final = isinstance(error, smtplib.SMTPDataError) and error.smtp_code >= 500
            raise (Refused if is_final else JobtideError)(f"the server answers with {error.smtp_code}") from None
        except OSError as error:
            raise JobtideError(f"cannot reach it: {error.strerror or type(error).__name__}") from None


def _words(step: Row) -> str:
    outcome = f" as {step['state']}" if step["step"] == "ended" else ""
    return f"{step['step']}{outcome}: {step['detail']}"
