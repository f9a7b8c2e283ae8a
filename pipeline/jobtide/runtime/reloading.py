"""Reloads on SIGHUP: the process finishes its work, then re-executes itself with the current config."""

import logging
import os
import signal
import socket
import sys
from collections.abc import Callable, Collection
from typing import NoReturn

from jobtide.config.alerts import compile_rules
from jobtide.config.settings import Config
from jobtide.lake import rules
from jobtide.lake.layout import Lake
from jobtide.runtime.alerting.delivery import open_channels
from jobtide.runtime.connect import build_polls
from jobtide.runtime.roles import check_roles
from jobtide_connectors.errors import JobtideError

log = logging.getLogger("jobtide")


def is_valid(load: Callable[[], Config], running: Config, roles: Collection[str]) -> bool:
    """Checks everything that could make a restart fail, while the old config can still be kept."""
    try:
        check_roles(config := load(), roles)
        Lake(config.lake).create()
        if "process" in roles or config.has_key:
            rules.check(Lake(config.lake), config.pseudonym_key)
        if "connect" in roles:
            build_polls(config)
            _check_zones(config, running)
        if "alert" in roles:
            config.pseudonym_key  # noqa: B018 - reading it is the check
            open_channels(config, config.route)
            compile_rules(config.rules, config)
        if config.kafka:
            config.kafka.broker()
        host, _, port = (config.metrics or "").rpartition(":")
        if port and not (running.metrics or "").endswith(f":{port}"):
            family = socket.AF_INET6 if "[" in host else socket.AF_INET
            socket.create_server((host.strip("[]"), int(port)), family=family).close()
    except (JobtideError, OSError) as error:
        for line in str(error).split("\n"):
            log.warning("%s", line)
        log.warning("the config is not reloaded, and the previous one stays in use")
        return False
    log.info("reloading the config")
    return True


def _check_zones(config: Config, running: Config) -> None:
    """A start may be refused because of a new zone, and that must not end a pipeline which works."""
    before = {source.name: source.tz for source in running.source}
    for source in config.source:
        if before.get(source.name, source.tz) != source.tz:
            raise JobtideError(f"the tz of source {source.name} has changed: stop jobtide, and start it again")


def start_again() -> NoReturn:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])  # delay another SIGHUP until the new process is ready
    sys.stderr.flush()
    os.execv(sys.executable, sys.orig_argv)
