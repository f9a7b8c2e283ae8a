"""`jobtide init`: writes a commented config for the schedulers on this host."""

import json
import logging
import os
import shutil
from pathlib import Path

from jobtide.operations.check import settings_of
from jobtide.schedulers.preset import Preset
from jobtide.schedulers.registry import PRESETS

_TOP = """\
# Test this config with `jobtide check`, and start it with `jobtide run`. Paths are relative to this file.
lake = {lake}
flush = "60s"  # the longest wait before an event is in Parquet

# lake_mode = "0750"                    # let the lake's group read it; a new lake is its owner's alone
# metrics = "127.0.0.1:9464"            # Prometheus metrics at /metrics, and /healthz
# pseudonym_key_file = "pseudonym.key"  # replace user names in events by keyed pseudonyms
# keep_raw = "90d"                      # by default the raw archive is kept for ever

# Without this section everything runs in one process.
# [kafka]
# bootstrap = "127.0.0.1:9092"
"""
_SAVED = """
# Saved polls or logs:
# [[source]]
# name = "saved"
# tail = "spool/*.txt"
"""
_ROUTE = """
# Alerts are recorded in the lake, and sent only where there is a route. `jobtide alerts test` tests the rules.
# [[route]]
# name = "ops"
# kind = "apprise"  # mail, Slack, Teams...; or "webhook", or "alertmanager"
# url_file = "ops.url"
"""
log = logging.getLogger("jobtide")


async def draft_config(lake: str) -> tuple[str, list[str]]:
    """Returns the config's text and the names of the schedulers found."""
    found = [preset for preset in PRESETS.values() if shutil.which(preset.programs[0])]
    sources = "".join([await _source(preset) for preset in found])
    examples = "".join(preset.example for preset in PRESETS.values())
    text = _TOP.format(lake=json.dumps(lake, ensure_ascii=False)) + sources + _SAVED + examples + _ROUTE
    return text, [preset.name for preset in found]


async def _source(preset: Preset) -> str:
    advice = preset.suggest(settings := await settings_of(preset.settings_command, {}, Path()))
    if preset.settings_command and not settings:
        command = " ".join(preset.settings_command)
        log.warning("`%s` gave no answer, so source %s has the default settings: review them", command, preset.name)
    skip = f"skip = {json.dumps(advice.skip)}  # this site does not have it\n" if advice.skip else ""
    pairs = ", ".join(f"{name} = {json.dumps(value)}" for name, value in advice.env.items())
    env = f"env = {{ {pairs} }}\n" if pairs else ""
    gpus = (
        f"gpu_resource = {json.dumps(advice.gpu_resource)}  # what is counted as a GPU\n" if advice.gpu_resource else ""
    )
    polls = [poll for poll in preset.sources if poll.applies(os.environ | advice.env)]
    return (
        f'\n[[source]]\nname = "{preset.name}"\n'
        f"cluster = {json.dumps(advice.cluster or 'default')}  # sources that describe the same jobs share this name\n"
        f'preset = "{preset.name}"  # its sources: {", ".join(poll.name for poll in polls)}\n'
        f'every = "{advice.every}s"  # poll several times before a finished job leaves the queue\n{skip}{env}{gpus}'
    )
