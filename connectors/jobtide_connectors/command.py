"""Runs a command, with no shell, and returns what it printed."""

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
    """Runs the commands of one source."""

    env: Mapping[str, str]  # added to ours; an empty value removes a variable
    folder: Path
    timeout: float
    refusals: Sequence[str] = ()  # the words in which schedulers say that a query asks for too much

    async def __call__(
        self, arguments: Sequence[str], env: Mapping[str, str] | None = None, *, only_lines_with: bytes = b""
    ) -> bytes:
        # In the environment, since any user can read a command line.
        secret, added = f"x{secrets.token_hex(8)}", {**self.env, **(env or {})}
        whole = {name: value for name, value in os.environ.items() if name not in added}
        whole |= {name: value.replace(SECRET_MARK, secret) for name, value in added.items() if value}
        async with within(self.timeout):
            output = await self._output(arguments, whole, only_lines_with)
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
        complaint = asyncio.create_task(_last_lines(process.stderr))
        try:
            output = await read_limited(process.stdout.read, only_lines_with)
            said = await complaint
            status = await process.wait()
        except BaseException:
            # The whole group, so that no child of a wrapper script overlaps the next poll.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            complaint.cancel()
            process._transport.close()  # type: ignore[attr-defined]  # or the pipes that it was filling stay open
            raise
        if status:
            kind = TooMuch if any(words in said for words in self.refusals) else JobtideError
            raise kind(f"{arguments[0]} exited with status {status}" + (f": {said}" if said else ""))
        return output


async def _last_lines(stream: asyncio.StreamReader) -> str:
    kept = b""
    while block := await stream.read(MIB):
        kept = (kept + block)[-300:]
    return " ".join(kept.decode(errors="replace").split())
