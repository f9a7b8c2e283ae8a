"""Runs the commands of one source, with no shell, and returns what they printed."""

import asyncio
import os
import secrets
import signal
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from jobtide_connectors.capture import MIB
from jobtide_connectors.errors import JobtideError, TooMuch
from jobtide_connectors.poll import RECORD_SEPARATOR, SECRET_MARK
from jobtide_connectors.replies import read_limited, within


@dataclass(frozen=True)
class Runner:
    env: Mapping[str, str]  # added to this process's environment; an empty value removes a variable
    folder: Path
    timeout: float
    refusals: Sequence[str] = ()  # the messages with which schedulers refuse a query that is too large

    async def __call__(
        self, arguments: Sequence[str], env: Mapping[str, str] | None = None, *, only_lines_with: bytes = b""
    ) -> bytes:
        # The secret is passed in the environment, because any user can read a command line.
        secret, added = f"x{secrets.token_hex(8)}", {**self.env, **(env or {})}
        full_env = {name: value for name, value in os.environ.items() if name not in added}
        full_env |= {name: value.replace(SECRET_MARK, secret) for name, value in added.items() if value}
        async with within(self.timeout):
            output = await self._output(arguments, full_env, only_lines_with)
        if any(SECRET_MARK in value for value in added.values()):
            output = output.replace(RECORD_SEPARATOR, "\ufffd".encode()).replace(secret.encode(), RECORD_SEPARATOR)
        return output

    async def _output(self, arguments: Sequence[str], env: Mapping[str, str], only_lines_with: bytes) -> bytes:
        try:
            process = await asyncio.create_subprocess_exec(
                *arguments, stdin=DEVNULL, stdout=PIPE, stderr=PIPE, env=env, cwd=self.folder, process_group=0
            )
        except OSError as error:
            raise JobtideError(f"cannot run {arguments[0]}: {error.strerror}") from error
        assert process.stdout and process.stderr
        stderr_task = asyncio.create_task(_last_lines(process.stderr))
        try:
            output = await read_limited(process.stdout.read, only_lines_with)
            stderr = await stderr_task
            status = await process.wait()
        except BaseException:
            # Kill the process group, so that no child of a wrapper script overlaps the next poll.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            stderr_task.cancel()
            process._transport.close()  # type: ignore[attr-defined]  # or the pipes that it was filling stay open
            raise
        if status:
            kind = TooMuch if any(words in stderr for words in self.refusals) else JobtideError
            raise kind(f"{arguments[0]} exited with status {status}" + (f": {stderr}" if stderr else ""))
        return output


async def _last_lines(stream: asyncio.StreamReader) -> str:
    kept = b""
    while block := await stream.read(MIB):
        kept = (kept + block)[-300:]
    return " ".join(kept.decode(errors="replace").split())
