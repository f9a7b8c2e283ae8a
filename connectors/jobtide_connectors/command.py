"""Runs a command, with no shell, and returns what it printed."""

import asyncio
import os
import signal
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from jobtide_connectors.capture import MIB
from jobtide_connectors.errors import JobtideError
from jobtide_connectors.poll import read_limited


async def run_command(
    arguments: Sequence[str], env: Mapping[str, str], folder: Path, placeholders: Mapping[str, str]
) -> bytes:
    for name, value in placeholders.items():
        arguments = [argument.replace(name, value) for argument in arguments]
    unset = {name for name, value in env.items() if not value}
    env = {name: value for name, value in {**os.environ, **env}.items() if name not in unset}
    try:
        process = await asyncio.create_subprocess_exec(
            *arguments, stdin=DEVNULL, stdout=PIPE, stderr=PIPE, env=env, cwd=folder, process_group=0
        )
    except OSError as error:
        raise JobtideError(f"cannot run {arguments[0]}: {error.strerror}") from error
    assert process.stdout and process.stderr
    complaint = asyncio.create_task(_last_lines(process.stderr))
    try:
        output = await read_limited(process.stdout.read)
        said = await complaint
        status = await process.wait()
    except BaseException:
        # The whole group, so that no child of a wrapper script overlaps the next poll.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        complaint.cancel()
        raise
    if status:
        raise JobtideError(f"{arguments[0]} exited with status {status}" + (f": {said}" if said else ""))
    return output


async def _last_lines(stream: asyncio.StreamReader) -> str:
    kept = b""
    while block := await stream.read(MIB):
        kept = (kept + block)[-300:]
    return " ".join(kept.decode(errors="replace").split())
